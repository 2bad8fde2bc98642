#include "ui/state/job/plan_preview.h"

#include <utility>

#include "engine/inference/planner/planner.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"

namespace lockstep::ui {
namespace {

Status failed(const QString& why) { return {Icon::Cross, Tone::Bad, "There is no plan", why}; }

}  // namespace

PlanPreview::PlanPreview(ControllerFactory ask_hosts, LoginMemory& secrets) : query_(std::move(ask_hosts), secrets) {
  connect(&query_, &HostQuery::received, this, &PlanPreview::apply);
}

void PlanPreview::update(const JobOptions& options, const QString& hosts, HostQuery::Manner manner) {
  state_.options = options;
  const QString subject =
      hosts + phrase("\n{}\n{}\n{}\n{}\n{}\n{} {} {}", options.model, options.lora, options.draft_model,
                     options.filter.include, options.ssh_config.value_or("").native(), options.ranks.value_or(0),
                     options.device ? static_cast<int>(*options.device) : -1, options.random_weights);
  if (std::exchange(subject_, subject) == subject) return replan();
  answer_.reset();
  state_.warnings.clear();
  JobOptions question = options;
  question.plan = {};
  question.drill.reset();
  query_.start({std::move(question), LaunchGoal::Plan}, manner);
  show({Icon::Busy, Tone::Accent, "Planning", "Looking at the devices and the model. No weights are downloaded."});
}

void PlanPreview::expire() {
  subject_.clear();
  query_.stop();
}

void PlanPreview::await_consent() {
  if (query_.busy() || status_.tone == Tone::Bad) return;
  subject_.clear();
  show({Icon::Info, Tone::Accent, "This hostfile runs commands of its own",
        "It has a wrapper or sets variables. Press Refresh to use it."});
}

void PlanPreview::apply(const Event& event) {
  if (const auto* check = std::get_if<HostCheck>(&event); check != nullptr && is_noteworthy(*check)) {
    return state_.warnings.push_back(*check);
  }
  if (const auto* planned = std::get_if<JobPlanned>(&event)) {
    answer_ = *planned;
    return replan();
  }
  const auto* end = std::get_if<JobEnded>(&event);
  if (end == nullptr || !end->failure || answer_) return;
  if (!query_.declined()) return show(failed(to_qt(end->failure->message)));
  show({Icon::Info, Tone::Accent, "A host needs your answer",
        "It has an unknown key, or asks for a password. Press Refresh to log in."});
}

void PlanPreview::replan() {
  if (!answer_) return;
  const int serial = ++serial_;
  planner_.run(
      *this,
      [this, serial, answer = *answer_, options = state_.options.plan] {
        std::vector<Placement> placements;
        for (const RankPlan& rank : answer.plan.ranks) placements.push_back({rank.host, rank.device});
        return [this, serial, plan = make_plan(answer.model, placements, options)] {
          if (serial != serial_) return;
          state_.adopt(plan);
          status_ = {};
          Q_EMIT changed();
        };
      },
      [this, serial](const QString& message) {
        if (serial == serial_) show(failed(message));
      });
}

void PlanPreview::show(Status status) {
  ++serial_;
  state_ = {.options = state_.options, .warnings = state_.warnings};
  status_ = std::move(status);
  Q_EMIT changed();
}

}  // namespace lockstep::ui
