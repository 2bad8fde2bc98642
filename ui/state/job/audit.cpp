#include "ui/state/job/audit.h"

#include <utility>

#include "engine/diagnosis/audit/audit.h"
#include "ui/state/fields/sampling_fields.h"
#include "ui/state/session.h"
#include "ui/state/text.h"

namespace lockstep::ui {
namespace {

Status finding(const AuditReport& report) {
  const QString summary = to_qt(report.summary);
  switch (report.outcome) {
    case AuditOutcome::Agreed:
      return {Icon::Check, Tone::Good, "The audit found no fault", summary};
    case AuditOutcome::Faulty:
      return {Icon::Alert, Tone::Bad, "The audit found a fault",
              report.verdict ? to_qt(report.verdict->message) : summary};
    case AuditOutcome::Incomparable:
      return {Icon::Unknown, Tone::Warning, "The audit cannot compare these devices", summary};
    case AuditOutcome::Cancelled:
      break;
  }
  return {Icon::Stop, Tone::Muted, "The audit was cancelled", summary};
}

}  // namespace

Audit::Audit(Session& session) : session_(session) {
  connect(&session.job, &Job::changed, this, &Audit::replay_when_stopped);
}

Audit::~Audit() { stop_.request_stop(); }

QString Audit::obstacle() const {
  if (running_) return "An audit is running.";
  if (!session_.job.state().plan) return "Launch a model first.";
  return session_.conversation.turns().empty() ? "Send a prompt first: the audit replays the last one." : "";
}

void Audit::start() {
  if (!obstacle().isEmpty()) return;
  const std::vector<Turn>& turns = session_.conversation.turns();
  JobOptions options = session_.job.state().options;
  if (options.drill && options.drill->fault != DrillFault::Miscompute) options.drill.reset();
  try {
    Request request{1, make_prompt(turns), read_sampling(turns.back().options)};
    if (const std::optional<ReplyFigures>& figures = turns.back().replies.front().figures)
      request.options.seed = figures->seed;
    order_.emplace(std::move(options), std::move(request));
  } catch (const Error& error) {
    return show({Icon::Cross, Tone::Bad, "The audit failed", error.what()}, false);
  }
  stop_ = {};
  show({Icon::Busy, Tone::Accent, "Auditing", "Stopping the job."}, true);
  session_.job.stop();
  replay_when_stopped();
}

void Audit::cancel() {
  stop_.request_stop();
  if (std::exchange(order_, std::nullopt)) show(finding({AuditOutcome::Cancelled}), false);
}

void Audit::send(Command command) {
  if (const std::shared_ptr<Controller> controller = controller_.lock()) controller->send(std::move(command));
}

void Audit::replay_when_stopped() {
  if (!order_ || session_.job.state().active()) return;
  const auto task = [this, order = *order_, stop = stop_.get_token(),
                     make_controller = session_.services.make_controller] {
    Queue<Event> events;
    const std::shared_ptr<Controller> controller =
        make_controller([&events](Event event) { events.push(std::move(event)); });
    worker_.post([this, weak = std::weak_ptr(controller)] { controller_ = weak; });
    const AuditClient client{
        *controller, events,
        [this](const Event& event) {
          if (!std::holds_alternative<Telemetry>(event)) worker_.post([this, event] { Q_EMIT received(event); });
        },
        [this](const std::string& line) {
          worker_.post([this, line] { show({Icon::Busy, Tone::Accent, "Auditing", to_qt(line)}, true); });
        },
        [stop] { return stop.stop_requested(); }};
    return [this, report = run_audit(order.first, {order.second}, client)] {
      show(finding(report), false);
      if (report.incident) Q_EMIT found_fault(to_qt(*report.incident));
    };
  };
  order_.reset();
  worker_.run(*this, task,
              [this](const QString& why) { show({Icon::Cross, Tone::Bad, "The audit failed", why}, false); });
}

void Audit::show(Status status, bool running) {
  status_ = std::move(status);
  running_ = running;
  Q_EMIT changed();
}

}  // namespace lockstep::ui
