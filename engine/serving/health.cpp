#include "engine/serving/health.h"

#include <array>

#include <nlohmann/json.hpp>

#include "engine/base/overloaded.h"
#include "engine/serving/verdict_json.h"

namespace lockstep {
namespace {

/// One such call may be its prompt's fault.
constexpr int kNonFiniteCallsToFail = 3;

}  // namespace

ApiError Health::refusal() const {
  if (verdict) return {HttpStatus::Unavailable, std::string(to_string(verdict->kind)), verdict->message};
  if (state == State::Loading) return {HttpStatus::Unavailable, "loading", "The model is still loading."};
  return server_is_stopping();
}

std::string Health::to_json(bool details) const {
  constexpr std::array kNames{"loading", "loading", "ok", "failing", "stalled", "failed", "stopped"};
  nlohmann::ordered_json json{{"status", kNames.at(static_cast<size_t>(state))}};
  if (!details) return dump_json(json);
  if (verdict) json["verdict"] = verdict_fields(*verdict);
  for (const LeftOutDevice& entry : left_out) {
    json["left_out"].push_back({{"host", entry.host}, {"device", entry.device}, {"reason", entry.reason}});
  }
  return dump_json(json);
}

void HealthMonitor::handle(const Event& event) {
  const auto ready = [&](const JobReady& job) {
    left_out_ = job.left_out;
    nonfinite_calls_ = 0;
  };
  std::visit(Overloaded{ready, [&](const JobStatus& status) { job_ = status; },
                        [&](const RequestVerdict& found) { nonfinite_verdict_ = found.verdict; },
                        [&](const JobEnded& /*end*/) { job_.phase = JobPhase::Ended; }, [](const auto& /*others*/) {}},
             event);
}

void HealthMonitor::close() {
  if (!is_closed()) job_ = {JobPhase::Ended};
}

Health HealthMonitor::health() const {
  using enum Health::State;
  if (is_closed() && job_.halted()) return {Failed, job_.verdict, left_out_};
  if (is_closed() || draining_) return {Stopping};
  if (job_.phase != JobPhase::Ready) return {job_.restart ? Restarting : Loading};
  if (job_.halted()) return {Stalled, job_.verdict, left_out_};
  if (nonfinite_calls_ >= kNonFiniteCallsToFail) return {Failing, nonfinite_verdict_, left_out_};
  return {Ready, std::nullopt, left_out_};
}

}  // namespace lockstep
