#pragma once

#include <chrono>
#include <string>

namespace lockstep {

/// Covers a thread's calls into xgrammar. While it lasts, the library's errors are bad input, and so is taking more
/// than `limit` of processor time.
class XGrammarCall {
 public:
  explicit XGrammarCall(std::chrono::milliseconds limit);
  ~XGrammarCall();
  XGrammarCall(const XGrammarCall&) = delete;
  XGrammarCall& operator=(const XGrammarCall&) = delete;

  /// The first so far, or nothing. The library warns where it goes on without a constraint.
  const std::string& warning() const { return warning_; }

  // For the library.
  void warn(const std::string& message);
  void check_time();

 private:
  std::chrono::milliseconds limit_;
  std::chrono::nanoseconds start_{};
  int64_t checks_ = 0;
  std::string warning_;
};

}  // namespace lockstep
