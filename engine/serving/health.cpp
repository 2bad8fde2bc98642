#include "engine/serving/health.h"

#include <array>

#include <nlohmann/json.hpp>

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
  if (const auto* change = std::get_if<VerdictChanged>(&event)) {
    judge(*change);
  } else if (const auto* ready = std::get_if<JobReady>(&event); ready != nullptr && !is_closed()) {
    job_ = {.state = Health::State::Ready, .left_out = ready->left_out};
    nonfinite_calls_ = 0;
  } else if (std::holds_alternative<JobRestarting>(event) && job_.state != Health::State::Stopping) {
    job_ = {Health::State::Restarting};
  } else if (std::holds_alternative<JobEnded>(event)) {
    close(job_.verdict);
  }
}

void HealthMonitor::judge(const VerdictChanged& change) {
  if (change.permanent) return close(change.verdict);
  if (job_.state != Health::State::Ready && job_.state != Health::State::Stalled) return;
  if (change.verdict && change.verdict->kind == VerdictKind::NonFinite) {
    nonfinite_verdict_ = change.verdict;
    return;
  }
  const bool moves = !change.verdict || change.verdict->kind == VerdictKind::Slow;
  job_.state = moves ? Health::State::Ready : Health::State::Stalled;
  job_.verdict = moves ? std::nullopt : change.verdict;
}

void HealthMonitor::close(const std::optional<Verdict>& verdict) {
  if (is_closed()) return;
  job_.state = verdict ? Health::State::Failed : Health::State::Stopping;
  job_.verdict = verdict;
}

Health HealthMonitor::health() const {
  if (draining_ && !is_closed()) return {Health::State::Stopping};
  if (job_.state != Health::State::Ready || nonfinite_calls_ < kNonFiniteCallsToFail) return job_;
  return {Health::State::Failing, nonfinite_verdict_, job_.left_out};
}

}  // namespace lockstep
