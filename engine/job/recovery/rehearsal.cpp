#include "engine/job/recovery/rehearsal.h"

#include <exception>
#include <utility>

namespace lockstep {

Rehearsal::Rehearsal(const AttemptFactory& start_attempt, TaskQueue& tasks, LaunchJob order,
                     std::vector<AvoidedDevice> devices)
    : devices_(std::move(devices)) {
  order.goal = LaunchGoal::Rehearse;
  for (const AvoidedDevice& device : devices_) std::erase(order.options.avoided, device);
  try {
    attempt_ = start_attempt(std::move(order), tasks, [this](const AttemptEvent& reported) { note(reported); });
  } catch (const std::exception& error) {
    end_ = JobEnded{to_failure(error)};
  }
}

void Rehearsal::note(const AttemptEvent& reported) {
  const auto* event = std::get_if<Event>(&reported);
  if (const auto* asked = std::get_if<HostKeyQuestion>(event)) refusals_.emplace_back(AnswerHostKey{asked->key.host});
  if (const auto* asked = std::get_if<SecretQuestion>(event)) refusals_.emplace_back(AnswerSecret{asked->prompt.host});
  if (const auto* end = std::get_if<JobEnded>(event)) end_ = *end;
}

std::optional<JobEnded> Rehearsal::tick(std::chrono::milliseconds elapsed) {
  if (end_) return end_;
  for (AttemptCommand& refusal : std::exchange(refusals_, {})) attempt_->handle(std::move(refusal));
  attempt_->tick(elapsed, false);
  return end_;
}

}  // namespace lockstep
