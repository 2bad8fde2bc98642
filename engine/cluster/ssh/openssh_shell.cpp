#include "engine/cluster/ssh/openssh_shell.h"

#include <algorithm>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <optional>
#include <utility>

#include <sys/stat.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/cluster/ssh/askpass.h"
#include "engine/cluster/ssh/login_dialogue.h"
#include "engine/os/subprocess.h"

namespace lockstep {
namespace {

constexpr int kConnections = 3;
constexpr int kClientFailure = 255;                // Any other exit code is the remote command's.
constexpr std::chrono::seconds kLoginTimeout{60};  // Beyond ConnectTimeout, and counted from the last answer.
constexpr size_t kMaxLoginOutputBytes = size_t{1} << 20;
constexpr std::string_view kLoggedIn = "@lockstep-login\n";

/// A jump host drops logins at random once ten are under way, so connections through a proxy take turns.
class ProxyTurn {
 public:
  explicit ProxyTurn(const Cancellation& cancel) {
    std::unique_lock lock(mutex);
    if (!turn_ended.wait(lock, cancel.token(), [] { return free_turns > 0; })) cancel.check();
    --free_turns;
  }

  ~ProxyTurn() {
    const std::lock_guard lock(mutex);
    ++free_turns;
    turn_ended.notify_all();
  }
  ProxyTurn(const ProxyTurn&) = delete;
  ProxyTurn& operator=(const ProxyTurn&) = delete;

 private:
  static inline std::mutex mutex;
  static inline std::condition_variable_any turn_ended;
  static inline int free_turns = 8;
};

// Whether the first trouble that the client reports is that the other side has tired of waiting.
bool starts_with_hang_up(std::string_view errors) {
  for (const std::string_view line : split_at(errors, '\n')) {
    if (trim_blanks(line).empty() || line.starts_with("Warning: ")) continue;
    return std::ranges::any_of(std::initializer_list<std::string_view>{"Connection closed", "Connection reset",
                                                                       "Broken pipe", "during banner exchange"},
                               [&](std::string_view words) { return line.find(words) != std::string_view::npos; });
  }
  return false;
}

// The client makes no folder but the account's own ~/.ssh, and older ones append to an unfinished last line.
void prepare_for_new_key(const std::filesystem::path& known_hosts) {
  ::mkdir(known_hosts.parent_path().c_str(), 0700);
  if (char last = 0; std::ifstream(known_hosts).seekg(-1, std::ios::end).get(last) && last != '\n') {
    std::ofstream(known_hosts, std::ios::app) << '\n';
  }
}

// The client only warns, and goes on.
void report_key_not_kept(std::string_view errors, const SshTarget& target, const SshSettings& settings) {
  constexpr std::string_view kWords = "Failed to add the host to the list of known hosts (";
  const size_t start = errors.find(kWords);
  if (start == std::string_view::npos || !settings.key_not_kept) return;
  errors.remove_prefix(start + kWords.size());
  settings.key_not_kept(
      fmt::format("Cannot add the host key of {} to {}.", target.alias, errors.substr(0, errors.find(")."))));
}

class OpenSshShell final : public RunningCommand {
 public:
  explicit OpenSshShell(const std::vector<std::string>& command)
      : client_(command, {.environment = askpass_.environment()}) {}

  /// Returns false if the server hung up while the user was being asked, so that another connection is worth a try.
  bool log_in(const SshTarget& target, const SshSettings& settings, LoginMemory& memory, const Cancellation& cancel) {
    LoginDialogue dialogue(client_.id(), target, settings, memory, cancel);
    const std::stop_callback wake(cancel.token(), [this] { askpass_.interrupt(); });
    const auto timeout = target.connect_timeout + kLoginTimeout;
    const auto take_notes = [&] {
      report_key_not_kept(output().errors, target, settings);
      std::string notes;
      for (const std::string errors = std::exchange(output().errors, {}); const auto line : split_at(errors, '\n')) {
        if (!line.starts_with("Warning: Permanently added")) notes.append(line).append("\n");
      }
      return notes;
    };
    write_some(fmt::format("echo {}", kLoggedIn));
    for (Deadline deadline = deadline_in(timeout); !output().ending && !take_sign_of_login();) {
      if (has_passed(deadline) || output().out.size() + output().errors.size() > kMaxLoginOutputBytes) {
        throw dialogue.explain_failure(output().errors + (has_passed(deadline)
                                                              ? fmt::format("\nno answer within {} s", timeout.count())
                                                              : "\nthe login does not stop printing"));
      }
      wait(askpass_.descriptor(), deadline);
      cancel.check();
      if (const std::optional<AskpassQuestion> question = askpass_.take_question()) {
        askpass_.answer(dialogue.answer(*question, take_notes()));
        deadline = deadline_in(timeout);
      }
    }
    if (!output().ending || !output().ending.value().cut_off) {
      report_key_not_kept(output().errors, target, settings);
      return true;
    }
    if (dialogue.has_waited_for_user() && starts_with_hang_up(output().errors)) return false;
    throw dialogue.explain_failure(output().errors);
  }

  size_t write_some(std::string_view bytes) override { return client_.write_some(bytes); }
  void end_input() override { client_.end_input(); }

  bool wait(int interrupt, const Deadline& deadline) override {
    const bool in_time = client_.wait(interrupt, deadline);
    CommandOutput& news = client_.output();
    output().out += std::exchange(news.out, {});
    output().errors += std::exchange(news.errors, {});
    output().ending = news.ending;
    if (news.ending && client_.exit_code().value_or(kClientFailure) == kClientFailure) {
      output().ending = {false, "was cut off: the SSH connection was lost", true};
    }
    return in_time;
  }

 private:
  bool take_sign_of_login() {
    const size_t start = output().out.find(kLoggedIn);
    if (start != std::string::npos) output().out.erase(start, kLoggedIn.size());
    return start != std::string::npos;
  }

  Askpass askpass_;
  Subprocess client_;
};

}  // namespace

std::unique_ptr<RunningCommand> start_openssh_shell(const SshTarget& target, const std::string& shell,
                                                    const SshSettings& settings, LoginMemory& memory,
                                                    const Cancellation& cancel) {
  std::vector<std::string> command = target.client_command;
  command.push_back(shell);
  if (!target.user_known_hosts.empty()) prepare_for_new_key(target.user_known_hosts.front());
  std::optional<ProxyTurn> turn;
  if (target.has_proxy) turn.emplace(cancel);
  for (int attempt = 0; attempt < kConnections; ++attempt) {
    auto running = std::make_unique<OpenSshShell>(command);
    if (running->log_in(target, settings, memory, cancel)) return running;
  }
  throw environment_error("{} hung up each time before its questions were answered. Launch again, and answer sooner.",
                          target.alias);
}

}  // namespace lockstep
