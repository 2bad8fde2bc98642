#include "engine/cluster/ssh/login_dialogue.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <vector>

#include <fmt/format.h>

#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr int kMaxQuestions = 64;
constexpr size_t kMaxNoteBytes = 2000;
constexpr size_t kMaxQuotedLines = 5;

constexpr std::string_view kWhereToAnswer =
    "Launch from a terminal or the console, where you can be asked, or install your key there with ssh-copy-id.";

bool mentions(std::string_view text, std::string_view words) { return text.find(words) != std::string_view::npos; }

// The client starts a server's own questions with "(user@host)", so a server cannot pose as either of the next two.
std::optional<UnknownHostKey> host_key_in(std::string_view prompt) {
  constexpr std::string_view kWords = " key fingerprint is";
  if (!prompt.starts_with("The authenticity of host ")) return std::nullopt;
  for (const std::string_view line : split_at(prompt, '\n')) {
    if (!mentions(line, kWords)) continue;
    std::string_view fingerprint = line.substr(line.rfind(' ') + 1);
    if (fingerprint.ends_with('.')) fingerprint.remove_suffix(1);
    return UnknownHostKey{.key_type = std::string(line.substr(0, line.find(kWords))),
                          .fingerprint = std::string(fingerprint)};
  }
  return std::nullopt;
}

std::optional<std::string> key_file_in(std::string_view prompt) {
  constexpr std::string_view kWords = "Enter passphrase for key '";
  if (!prompt.starts_with(kWords)) return std::nullopt;
  prompt.remove_prefix(kWords.size());
  return std::string(prompt.substr(0, prompt.rfind('\'')));
}

// Anything else may be a code that is good once, and a wrong one can lock the account.
bool asks_for_password(std::string_view prompt) {
  if (prompt.ends_with("'s password")) return true;
  if (prompt.starts_with('(')) prompt.remove_prefix(prompt.find(')') + 1);
  const std::string lower = ascii_lowercase(prompt);
  constexpr std::array kOtherwise{"one-time", "one time", "otp", "code", "token", "new "};
  return mentions(lower, "password") &&
         std::ranges::none_of(kOtherwise, [&](const char* word) { return mentions(lower, word); });
}

// Tells apart the accounts that clients log in to, as a prompt does not: it names no port and no route. Where a jump
// leads is left out, so that the hosts behind it share one answer.
std::string arguments_of_client(int process) {
  std::ifstream file(fmt::format("/proc/{}/cmdline", process));
  std::string arguments;
  for (std::string word; std::getline(file, word, '\0');) {
    arguments += " " + word;
    if (word == "-W") std::getline(file, word, '\0');
  }
  return arguments;
}

std::string quote_last_lines(std::string_view errors) {
  std::vector<std::string> lines;
  for (const std::string_view line : split_at(errors, '\n')) {
    if (!trim_blanks(line).empty() && !line.starts_with('@')) lines.push_back(last_line(line));
  }
  if (lines.empty()) return "ssh gave no reason";
  const auto first = lines.end() - static_cast<ptrdiff_t>(std::min(lines.size(), kMaxQuotedLines));
  std::string quote = replace_all(fmt::format("{}", fmt::join(first, lines.end(), "; ")), ":; ", ": ");
  // The first full stop of a failure ends its cause.
  quote = replace_all(replace_all(quote, ".; ", "; "), ". ", "; ");
  if (quote.ends_with('.')) quote.pop_back();
  return quote;
}

}  // namespace

LoginDialogue::LoginDialogue(int client, const SshTarget& target, const SshSettings& settings, LoginMemory& memory,
                             const Cancellation& cancel)
    : client_(client), target_(target), settings_(settings), memory_(memory), cancel_(cancel) {}

std::string LoginDialogue::answer(const AskpassQuestion& question, std::string_view notes) {
  has_waited_for_user_ = false;
  if (++questions_ > kMaxQuestions) {
    throw refusal("it does not stop asking", fmt::format("Check that '{}' works.", target_.ssh_command));
  }
  if (const auto key = host_key_in(question.prompt)) return answer_host_key(question, *key);
  if (const auto file = key_file_in(question.prompt)) return answer_passphrase(question, *file);

  std::string prompt(trim_blanks(question.prompt));
  if (prompt.ends_with(':')) prompt.pop_back();
  SecretPrompt secret{.text = prompt, .echo = question.is_confirmation || mentions(prompt, "(yes/no")};
  // A password goes only to the host for which it was typed.
  if (asks_for_password(prompt)) secret.subject = prompt + arguments_of_client(question.asker);
  const std::optional<std::string> answer = recall_or_ask(
      question.asker, std::move(secret), notes.substr(notes.size() - std::min(notes.size(), kMaxNoteBytes)));
  if (!answer) throw refusal(fmt::format("it asks '{}', and got no answer", last_line(prompt)), kWhereToAnswer);
  return *answer;
}

std::string LoginDialogue::answer_host_key(const AskpassQuestion& question, const UnknownHostKey& key) {
  // With UserKnownHostsFile /dev/null, nothing else keeps the answer.
  const std::string subject = key.fingerprint + arguments_of_client(question.asker);
  take_turn(subject);
  const bool is_jump_host = question.asker != client_;
  bool trusted = memory_.recall(subject).has_value();
  if (!trusted && is_jump_host) {
    const std::string_view facts = std::string_view(question.prompt).substr(0, question.prompt.rfind('\n'));
    const std::string text = fmt::format("On the way to {}: {}\nType yes to trust it", target_.alias, facts);
    trusted = ascii_lowercase(trim_blanks(ask({target_.alias, text, true}).value_or(""))) == "yes";
  } else if (!trusted && settings_.trust_key) {
    has_waited_for_user_ = true;
    trusted = settings_.trust_key({target_.alias, key.key_type, key.fingerprint});
    cancel_.check();
  }
  if (!trusted) {
    throw environment_error(
        "The host key of {}{} is not known: {} {}. If that is the right key, run '{}' once and accept it.",
        is_jump_host ? "a jump host of " : "", target_.alias, key.key_type, key.fingerprint, target_.ssh_command);
  }
  memory_.remember(subject, "");
  turn_.reset();
  return "yes";
}

// An empty answer makes the client go on to its next key.
std::string LoginDialogue::answer_passphrase(const AskpassQuestion& question, const std::string& file) {
  const std::optional<std::string> passphrase =
      recall_or_ask(question.asker, {.text = "Passphrase for the key " + file, .subject = "key " + file}, "");
  if (!passphrase) locked_key_ = file;
  return passphrase.value_or("");
}

std::optional<std::string> LoginDialogue::recall_or_ask(int asker, SecretPrompt prompt, std::string_view notes) {
  const std::string subject = prompt.subject;
  const auto [given, is_new] = given_.try_emplace({asker, subject.empty() ? prompt.text : subject});
  take_turn(subject);
  if (!is_new && memory_.recall(subject) == given->second) memory_.forget(subject);

  std::optional<std::string> answer = memory_.recall(subject);
  if (answer) {
    turn_.reset();
  } else {
    prompt.host = target_.alias;
    prompt.retry = !is_new;
    if (is_new && !trim_blanks(notes).empty()) prompt.text.insert(0, with_lf_endings(trim_blanks(notes)) + "\n");
    answer = ask(prompt);
  }
  if (answer && !subject.empty()) memory_.remember(subject, given->second = *answer);
  return answer;
}

std::optional<std::string> LoginDialogue::ask(const SecretPrompt& prompt) {
  if (!settings_.ask_secret) return std::nullopt;
  has_waited_for_user_ = true;
  std::optional<std::string> answer = settings_.ask_secret(prompt);
  cancel_.check();
  return answer;
}

// A one-time answer has no subject, and concerns no other login.
void LoginDialogue::take_turn(const std::string& subject) {
  if (std::exchange(turn_subject_, subject) != subject) turn_.reset();
  if (!turn_ && !subject.empty()) turn_.emplace(memory_, subject, cancel_.token());
  cancel_.check();
}

Error LoginDialogue::explain_failure(std::string_view errors) {
  const std::string quote = quote_last_lines(errors);
  if (!mentions(errors, "Permission denied (") && !mentions(errors, "Too many authentication failures")) {
    return environment_error("Cannot connect to {}{}: {}. Check that '{}' works.", target_.alias,
                             target_.has_proxy ? " through its jump host or proxy" : "", quote, target_.ssh_command);
  }
  if (turn_) memory_.forget(turn_subject_);
  if (locked_key_)
    return refusal(quote, fmt::format("{0} has a passphrase, so run 'ssh-add {0}' first.", *locked_key_));
  return refusal(quote, fmt::format("Check the user name, and that '{}' works{}. ssh-copy-id installs your key there.",
                                    target_.ssh_command, target_.may_prompt ? "" : " with BatchMode"));
}

Error LoginDialogue::refusal(std::string_view cause, std::string_view remedy) const {
  return environment_error("{}{} refused the login of user {}: {}. {}", target_.alias,
                           target_.has_proxy ? " or its jump host" : "", target_.user, cause, remedy);
}

}  // namespace lockstep
