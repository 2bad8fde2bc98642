#include "ui/widgets/login_questions.h"

#include <utility>

#include "ui/state/cluster/host_query.h"
#include "ui/state/text.h"
#include "ui/widgets/dialogs.h"

namespace lockstep::ui {

LoginQuestions::LoginQuestions(QWidget* parent, LoginMemory& secrets, std::function<void(Command)> answer)
    : QObject(parent), parent_(parent), secrets_(secrets), answer_(std::move(answer)) {}

LoginQuestions::LoginQuestions(QWidget* parent, HostQuery& query)
    : LoginQuestions(parent, query.secrets(), [&query](Command command) { query.send(std::move(command)); }) {
  connect(&query, &HostQuery::received, this, &LoginQuestions::handle);
  connect(&query, &HostQuery::questions_void, this, &LoginQuestions::withdraw);
}

void LoginQuestions::handle(const Event& event) {
  if (const auto* question = std::get_if<HostKeyQuestion>(&event)) ask_about(question->key);
  if (const auto* question = std::get_if<SecretQuestion>(&event)) ask_about(question->prompt);
  if (std::holds_alternative<JobEnded>(event) || std::holds_alternative<JobReady>(event)) withdraw();
}

void LoginQuestions::withdraw() {
  for (const QPointer<QWidget>& question : std::exchange(open_, {})) {
    if (question != nullptr) question->deleteLater();
  }
}

void LoginQuestions::ask_about(const UnknownHostKey& key) {
  const auto answer = [this, host = key.host](bool trust) {
    return [this, host, trust] { answer_(AnswerHostKey{host, trust}); };
  };
  open_.push_back(
      ask(parent_, phrase("Trust the key of {}?", key.host),
          phrase("This host is not among your known hosts. Its {} key has the fingerprint\n\n{}\n\nTrust it only if "
                 "that is the host's own. The key is then added to your known hosts.",
                 key.key_type, key.fingerprint),
          {{"Trust and connect", answer(true)}, {"Do not connect", answer(false)}}));
}

void LoginQuestions::ask_about(const SecretPrompt& prompt) {
  if (prompt.retry) secrets_.forget(prompt.subject);
  if (auto known = secrets_.recall(prompt.subject)) return answer_(AnswerSecret{prompt.host, std::move(known)});
  const TextQuestion question{
      .question = phrase("Log in to {}", prompt.host),
      .explanation = (prompt.retry ? "That was refused. Try again.\n" : "") + to_qt(prompt.text),
      .caption = "Answer (never saved)",
      .accept = "Log in",
      .secret = !prompt.echo};
  open_.push_back(ask_text(parent_, question, [this, prompt](const std::optional<QString>& secret) {
    // A one-time answer has no subject, and is not kept.
    if (secret && !prompt.subject.empty()) secrets_.remember(prompt.subject, secret->toStdString());
    answer_(AnswerSecret{prompt.host, secret ? std::optional(secret->toStdString()) : std::nullopt});
  }));
}

}  // namespace lockstep::ui
