#pragma once

#include <QPointer>
#include <QWidget>
#include <functional>

#include "engine/cluster/ssh/login_memory.h"
#include "engine/job/controller.h"

namespace lockstep::ui {

class HostQuery;

/// Puts a controller's questions about host keys, passphrases and passwords to the user. It belongs to `parent`.
class LoginQuestions : public QObject {
 public:
  LoginQuestions(QWidget* parent, LoginMemory& secrets, std::function<void(Command)> answer);
  LoginQuestions(QWidget* parent, HostQuery& query);

  void handle(const Event& event);

  /// Closes the open questions without answering.
  void withdraw();

 private:
  void ask_about(const UnknownHostKey& key);
  void ask_about(const SecretPrompt& prompt);

  QWidget* parent_;
  LoginMemory& secrets_;
  std::function<void(Command)> answer_;
  QList<QPointer<QWidget>> open_;
};

}  // namespace lockstep::ui
