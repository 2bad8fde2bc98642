#pragma once

#include <optional>

#include "engine/cluster/ssh/login_memory.h"
#include "ui/state/job/controller_link.h"

namespace lockstep::ui {

/// Asks hosts something beside the job: a survey, a check or a plan. A new order supersedes the one before, whose
/// remaining events are discarded.
class HostQuery : public QObject {
  Q_OBJECT

 public:
  /// Whether a login may ask the user. What runs unasked must not interrupt, and so gives up instead.
  enum class Manner : uint8_t { Quiet, Asking };

  HostQuery(ControllerFactory make_controller, LoginMemory& secrets);

  void start(LaunchJob order, Manner manner);

  /// Its JobEnded still comes.
  void stop();
  void send(Command command) { controller_->send(std::move(command)); }
  bool busy() const { return running_; }
  LoginMemory& secrets() const { return secrets_; }

  /// Whether the latest order gave up on a question.
  bool declined() const { return declined_; }

 Q_SIGNALS:
  void received(const lockstep::Event& event);

  /// Whatever the hosts have asked no longer needs an answer.
  void questions_void();

 private:
  void apply(const Event& event);

  ControllerFactory make_controller_;
  LoginMemory& secrets_;
  std::optional<LaunchJob> next_;
  Manner manner_ = Manner::Quiet;
  bool running_ = false;
  bool stopping_ = false;
  bool declined_ = false;
  ControllerLink link_;
  std::unique_ptr<Controller> controller_;  ///< From the first order on.
};

}  // namespace lockstep::ui
