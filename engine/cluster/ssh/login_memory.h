#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <stop_token>
#include <string>

namespace lockstep {

/// What the user has answered during logins, so that a relaunch or a reconnection asks nothing again. It lives in
/// memory only. For any thread.
class LoginMemory {
 public:
  LoginMemory() = default;
  ~LoginMemory();
  LoginMemory(const LoginMemory&) = delete;
  LoginMemory& operator=(const LoginMemory&) = delete;

  /// A subject names what the answer is good for: one key file, or one account on one host.
  std::optional<std::string> recall(const std::string& subject) const;
  void remember(const std::string& subject, const std::string& answer);
  void forget(const std::string& subject);

  /// Keeps other logins from asking about a subject while this one does. A stop ends the wait for it.
  class Turn {
   public:
    Turn(LoginMemory& memory, std::string subject, const std::stop_token& stop);
    ~Turn();
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

   private:
    LoginMemory& memory_;
    std::string subject_;
    bool taken_ = false;
  };

 private:
  mutable std::mutex mutex_;
  std::condition_variable_any turn_ended_;
  std::map<std::string, std::string> answers_;
  std::set<std::string> being_asked_;
};

}  // namespace lockstep
