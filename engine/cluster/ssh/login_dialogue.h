#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "engine/base/error.h"
#include "engine/cluster/bundle/node_channel.h"
#include "engine/cluster/ssh/askpass.h"
#include "engine/cluster/ssh/login_memory.h"
#include "engine/cluster/ssh/ssh_config.h"

namespace lockstep {

/// Answers the questions of one run of OpenSSH's client, from memory or by asking the user, and words its failure.
class LoginDialogue {
 public:
  /// `client` is its process.
  LoginDialogue(int client, const SshTarget& target, const SshSettings& settings, LoginMemory& memory,
                const Cancellation& cancel);

  /// `notes` are what the client has printed since the last question, such as a server's instructions. Throws if there
  /// is no answer and the login cannot go on without.
  std::string answer(const AskpassQuestion& question, std::string_view notes);

  /// Whether the user had to answer the last question.
  bool has_waited_for_user() const { return has_waited_for_user_; }

  /// From what the client printed before it gave up. Forgets an answer that was refused.
  Error explain_failure(std::string_view errors);

 private:
  std::string answer_host_key(const AskpassQuestion& question, const UnknownHostKey& key);
  std::string answer_passphrase(const AskpassQuestion& question, const std::string& file);

  std::optional<std::string> recall_or_ask(int asker, SecretPrompt prompt, std::string_view notes);
  std::optional<std::string> ask(const SecretPrompt& prompt);
  void take_turn(const std::string& subject);
  Error refusal(std::string_view cause, std::string_view remedy) const;

  const int client_;
  const SshTarget& target_;
  const SshSettings& settings_;
  LoginMemory& memory_;
  const Cancellation& cancel_;

  int questions_ = 0;
  bool has_waited_for_user_ = false;
  std::optional<std::string> locked_key_;  // A key file whose passphrase was not given.

  // By asker and subject, or else text. To be asked again is to be told that the answer was wrong.
  std::map<std::pair<int, std::string>, std::string> given_;

  // Lasts from a question to the user until its answer has been tried, so that other logins do not try a wrong one.
  std::optional<LoginMemory::Turn> turn_;
  std::string turn_subject_;
};

}  // namespace lockstep
