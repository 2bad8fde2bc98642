#include "engine/cluster/ssh/authentication.h"

#include <algorithm>
#include <array>

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kAttempts = 3;
constexpr int kMaxFactors = 4;
constexpr int kMaxRoundsOfQuestions = 16;

struct HungUpWhileAsking {};

UniqueFd connect_to_agent(const fs::path& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.native().size() >= sizeof(address.sun_path)) return {};
  path.native().copy(address.sun_path, sizeof(address.sun_path));
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) return {};
  return socket;
}

struct PrivateKey {
  KeyHandle key;
  bool locked = false;  // It has a passphrase, and none was given.
};

PrivateKey read_private_key(const fs::path& file, const char* passphrase = nullptr) {
  const auto note_lock = [](const char*, char*, size_t, int, int, void* locked) {
    *static_cast<bool*>(locked) = true;
    return -1;
  };
  PrivateKey result;
  ssh_key imported = nullptr;
  if (ssh_pki_import_privkey_file(file.c_str(), passphrase, note_lock, &result.locked, &imported) == SSH_OK) {
    result.key.reset(imported);
  }
  return result;
}

// Anything else may be a code that is good once, and a wrong one can lock the account.
bool asks_for_password(std::string_view prompt) {
  const std::string lower = ascii_lowercase(prompt);
  constexpr std::array kOtherwise{"one-time", "one time", "otp", "code", "token", "new "};
  return lower.find("password") != std::string::npos &&
         std::ranges::none_of(kOtherwise, [&](const char* word) { return lower.find(word) != std::string::npos; });
}

std::string text_of(const char* text) { return std::string(trim_blanks(text != nullptr ? text : "")); }

// Tries one way to log in after another, and keeps an account of them for the error. A try returns whether the
// server took it, for the whole login or as one factor.
class Authentication {
 public:
  Authentication(const SshConnection& connection, const SshTarget& target, const SshSettings& settings,
                 LoginMemory& memory, const Cancellation& cancel)
      : connection_(connection), target_(target), settings_(settings), memory_(memory), cancel_(cancel) {}

  void run() {
    const ShutDownOnCancel guard(connection_.socket(), cancel_);
    accepted(ssh_userauth_none(session(), nullptr));
    for (int factor = 0; !complete_; ++factor) {
      if (factor == kMaxFactors || !try_methods(ssh_userauth_list(session(), nullptr))) throw explain(factor > 0);
    }
  }

 private:
  ssh_session session() const { return connection_.session(); }

  bool try_methods(unsigned offered) {
    tried_.clear();
    return ((offered & SSH_AUTH_METHOD_PUBLICKEY) != 0 && try_keys()) ||
           ((offered & SSH_AUTH_METHOD_INTERACTIVE) != 0 && target_.tries_keyboard && try_keyboard()) ||
           ((offered & SSH_AUTH_METHOD_PASSWORD) != 0 && target_.tries_password && try_password());
  }

  // Files go first: a server hangs up after a few wrong keys, and an agent may hold many.
  bool try_keys() {
    std::vector<fs::path> locked;
    for (const fs::path& file : target_.identity_files) {
      if (::access(file.c_str(), F_OK) != 0) continue;
      const PrivateKey read = read_private_key(file);
      if (read.key && try_key(file, read.key)) return true;
      if (!read.key && !unreadable_) unreadable_ = file;
      if (read.locked) locked.push_back(file);
    }
    if ((!target_.identities_only || unreadable_) && try_agent()) return true;
    return std::ranges::any_of(locked, [this](const fs::path& file) {
      const KeyHandle key = would_accept(file) ? unlock(file) : nullptr;
      return key && try_key(file, key);
    });
  }

  bool try_key(const fs::path& file, const KeyHandle& key) {
    note(file.string());
    return accepted(ssh_userauth_publickey(session(), nullptr, key.get()));
  }

  bool try_agent() {
    const UniqueFd agent = target_.agent_socket ? connect_to_agent(*target_.agent_socket) : UniqueFd();
    if (!agent) return false;
    const ShutDownOnCancel guard(agent.get(), cancel_);
    ssh_set_agent_socket(session(), ::fcntl(agent.get(), F_DUPFD_CLOEXEC, 3));
    note("the agent's keys");
    return accepted(ssh_userauth_agent(session(), nullptr));
  }

  // Spares the user the passphrase of a key that is of no use here.
  bool would_accept(const fs::path& file) {
    ssh_key imported = nullptr;
    if (ssh_pki_import_pubkey_file((file.string() + ".pub").c_str(), &imported) != SSH_OK) return true;
    const KeyHandle key(imported);
    if (ssh_userauth_try_publickey(session(), nullptr, key.get()) != SSH_AUTH_DENIED) return true;
    note(file.string());
    return false;
  }

  KeyHandle unlock(const fs::path& file) {
    const std::string subject = "key " + file.string();
    const LoginMemory::Turn turn(memory_, subject, cancel_.token());
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      const auto passphrase = recall_or_ask(subject, "Passphrase for the key " + file.string(), attempt > 0);
      if (!passphrase) break;
      if (KeyHandle key = read_private_key(file, passphrase->c_str()).key) return key;
      memory_.forget(subject);
    }
    return nullptr;
  }

  bool try_password() {
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      const auto password = recall_or_ask(password_subject(), "Password for " + account(), attempt > 0);
      if (!password) break;
      note("the password");
      if (accepted(ssh_userauth_password(session(), nullptr, password->c_str()))) return true;
      memory_.forget(password_subject());
    }
    return false;
  }

  bool try_keyboard() {
    for (int attempt = 0; attempt < kAttempts && (can_ask() || memory_.recall(password_subject())); ++attempt) {
      int outcome = ssh_userauth_kbdint(session(), nullptr, nullptr);
      if (outcome == SSH_AUTH_DENIED) return false;
      for (int round = 0; outcome == SSH_AUTH_INFO; outcome = ssh_userauth_kbdint(session(), nullptr, nullptr)) {
        if (++round > kMaxRoundsOfQuestions) throw refusal("it does not stop asking", check_that_ssh_works());
        note("the answers to its questions");
        answer_questions(attempt > 0);
      }
      if (accepted(outcome)) return true;
      memory_.forget(password_subject());
    }
    return false;
  }

  void answer_questions(bool retry) {
    const std::string instruction = text_of(ssh_userauth_kbdint_getinstruction(session()));
    for (int index = 0; index < ssh_userauth_kbdint_getnprompts(session()); ++index) {
      char echo = 0;
      std::string prompt = text_of(ssh_userauth_kbdint_getprompt(session(), index, &echo));
      if (prompt.ends_with(':')) prompt.pop_back();
      const std::string text =
          fmt::format("({}) {}{}{}", account(), instruction, instruction.empty() ? "" : "\n", prompt);
      const auto answer = echo == 0 && asks_for_password(prompt) ? recall_or_ask(password_subject(), text, retry)
                                                                 : ask({target_.alias, text, echo != 0, retry});
      if (!answer) throw refusal(fmt::format("it asks '{}', and got no answer", prompt), kWhereToAnswer);
      ssh_userauth_kbdint_setanswer(session(), index, answer->c_str());
    }
  }

  std::string account() const { return fmt::format("{}@{}", target_.user, target_.alias); }

  // A password goes only to the host for which it was typed.
  std::string password_subject() const {
    return fmt::format("password {} {} {}", account(), target_.host_name, target_.port);
  }

  bool can_ask() const { return settings_.ask_secret && target_.may_prompt; }

  std::optional<std::string> recall_or_ask(const std::string& subject, const std::string& text, bool retry) {
    std::optional<std::string> answer = memory_.recall(subject);
    if (!answer) answer = ask({.host = target_.alias, .text = text, .retry = retry, .subject = subject});
    if (answer) memory_.remember(subject, *answer);
    return answer;
  }

  std::optional<std::string> ask(const SecretPrompt& prompt) {
    cancel_.check();
    std::optional<std::string> answer = can_ask() ? settings_.ask_secret(prompt) : std::nullopt;
    cancel_.check();
    unanswered_ = !answer;
    std::array<pollfd, 1> socket{{{connection_.socket(), POLLRDHUP}}};
    hung_up_while_asking_ = answer && poll_until(socket, deadline_in({}));
    return answer;
  }

  bool accepted(int outcome) {
    cancel_.check();
    complete_ = outcome == SSH_AUTH_SUCCESS;
    if (complete_ || outcome == SSH_AUTH_PARTIAL) return true;
    if (hung_up_while_asking_) throw HungUpWhileAsking{};
    if (outcome == SSH_AUTH_DENIED) return false;
    throw refusal(connection_.last_error(), check_that_ssh_works());
  }

  std::string check_that_ssh_works() const { return fmt::format("Check that '{}' works.", target_.ssh_command); }

  void note(const std::string& attempt) {
    if (!tried_.ends_with(attempt)) tried_ += (tried_.empty() ? "" : ", ") + attempt;
  }

  Error explain(bool second_factor) const {
    const std::string cause =
        tried_.empty() ? (second_factor ? "it wants a second factor" : "there is no key or password to offer")
                       : "it accepts none of " + tried_;
    if (unreadable_ && !second_factor) {
      return refusal(cause, fmt::format("If {0} has a passphrase, run 'ssh-add {0}' first.", unreadable_->string()));
    }
    if (unanswered_ || second_factor) return refusal(cause, kWhereToAnswer);
    return refusal(cause, fmt::format("Check the user name, and that '{}' works. ssh-copy-id installs your key there.",
                                      target_.ssh_command));
  }

  Error refusal(std::string_view cause, std::string_view remedy) const {
    return environment_error("{} refused the login of user {}: {}. {}", target_.alias, target_.user, cause, remedy);
  }

  static constexpr std::string_view kWhereToAnswer =
      "Launch from a terminal or the console, where you can be asked, or install your key there with ssh-copy-id.";

  const SshConnection& connection_;
  const SshTarget& target_;
  const SshSettings& settings_;
  LoginMemory& memory_;
  const Cancellation& cancel_;
  bool complete_ = false;
  bool unanswered_ = false;
  bool hung_up_while_asking_ = false;
  std::string tried_;
  std::optional<fs::path> unreadable_;  // The first key file that has a passphrase, or that only an agent can use.
};

}  // namespace

bool authenticate(const SshConnection& connection, const SshTarget& target, const SshSettings& settings,
                  LoginMemory& memory, const Cancellation& cancel) {
  try {
    Authentication(connection, target, settings, memory, cancel).run();
    return true;
  } catch (const HungUpWhileAsking&) {
    return false;
  }
}

}  // namespace lockstep
