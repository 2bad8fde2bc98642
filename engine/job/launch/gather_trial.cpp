#include "engine/job/launch/gather_trial.h"

#include <algorithm>
#include <limits>
#include <sstream>

#include <fmt/format.h>

#include "engine/base/strings.h"
#include "engine/job/launch/host_checks.h"

namespace lockstep {
namespace {

// Opening eight GPUs that have been idle can take a minute.
constexpr std::chrono::seconds kOpeningTimeout{180};
constexpr std::chrono::seconds kGatherTimeout{45};

}  // namespace

bool may_use_peer_copies(const JobPlan& plan) {
  return std::ranges::any_of(plan.ranks, [&](const RankPlan& one) {
    return one.device.kind == DeviceKind::Cuda && std::ranges::any_of(plan.ranks, [&](const RankPlan& other) {
             return other.host == one.host && other.device.uuid != one.device.uuid;
           });
  });
}

GatherTrial::GatherTrial(std::vector<StartRanks> orders, bool may_retry, SendToHost send)
    : orders_(std::move(orders)), may_retry_(may_retry), send_(std::move(send)) {
  for (const StartRanks& order : orders_) {
    if (!order.ranks.empty()) plan_ = order.ranks.front().plan;
  }
  start();
}

void GatherTrial::start() {
  attempt_ = {};
  for (size_t host = 0; host < orders_.size(); ++host) {
    if (!orders_[host].ranks.empty()) send_(host, orders_[host]);
  }
}

void GatherTrial::receive(size_t host, const FromAgent& message) {
  if (attempt_.dismissed) {
    const bool left = std::holds_alternative<RanksDismissed>(message) && attempt_.leaving.erase(host) > 0;
    if (left && attempt_.leaving.empty()) conclude();
  } else if (const auto* statuses = std::get_if<RankStatuses>(&message)) {
    for (const RankStatus& status : statuses->ranks) observe(status);
  } else if (const auto* logged = std::get_if<RankLogged>(&message)) {
    note_transport(logged->line);
  } else if (const auto* entry = std::get_if<Published>(&message); entry && entry->key.starts_with(kTrialKey)) {
    attempt_.timings[parse_digits(split_at(entry->key, '/').back()).value_or(0)] = entry->value;
    if (attempt_.timings.size() == plan_.ranks.size()) dismiss(std::nullopt);
  }
}

void GatherTrial::observe(const RankStatus& status) {
  if (attempt_.dismissed) return;
  require_rank_of(plan_, status);
  if (const std::optional<ProcessExit>& exit = status.exit) {
    std::string cause = exit->signal ? fmt::format("It was ended by signal {}.", *exit->signal) : "It ended early.";
    if (exit->failure) cause = exit->failure->message;
    dismiss(fmt::format("{} failed: {}", introduce(plan_.ranks.at(status.rank)), cause));
  } else if (status.recorder.phase >= RankPhase::Joining && attempt_.joining.insert(status.rank).second &&
             attempt_.joining.size() == plan_.ranks.size()) {
    attempt_.waited = {};
  }
}

// With NCCL_DEBUG=INFO: "NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM", or "… [send] via NET/Socket/0".
void GatherTrial::note_transport(const std::string& line) {
  constexpr std::string_view kVia = " via ";
  const size_t via = line.find(kVia);
  if (via == std::string::npos || line.find("NCCL INFO Channel") == std::string::npos) return;
  const std::string_view path = split_at(std::string_view(line).substr(via + kVia.size()), ' ').front();
  const std::vector<std::string_view> parts = split_at(path, '/');
  attempt_.transports.insert(parts[0] == "NET" && parts.size() > 1 ? fmt::format("NET/{}", parts[1])
                                                                   : std::string(parts[0]));
}

void GatherTrial::tick(std::chrono::milliseconds elapsed) {
  if (check_) return;
  const bool all_joining = attempt_.joining.size() == plan_.ranks.size();
  const std::chrono::seconds timeout = all_joining || attempt_.dismissed ? kGatherTimeout : kOpeningTimeout;
  if ((attempt_.waited += elapsed) < timeout) return;
  if (attempt_.dismissed) {
    attempt_.failure = attempt_.failure.value_or("It passed.") + " Its ranks were killed, and have not ended.";
    may_retry_ = false;
    conclude();
  } else {
    may_retry_ = may_retry_ && all_joining;
    dismiss(fmt::format("{} within {} s.", all_joining ? "It did not finish" : "Not every rank opened its device",
                        timeout.count()));
  }
}

void GatherTrial::dismiss(std::optional<std::string> failure) {
  attempt_.failure = std::move(failure);
  attempt_.dismissed = true;
  attempt_.waited = {};
  for (size_t host = 0; host < orders_.size(); ++host) {
    if (orders_[host].ranks.empty()) continue;
    attempt_.leaving.insert(host);
    send_(host, DismissRanks{});
  }
}

void GatherTrial::conclude() {
  if (attempt_.failure && std::exchange(may_retry_, false)) {
    failure_with_peer_copies_ = attempt_.failure;
    for (StartRanks& order : orders_) order.environment.push_back(kNoPeerCopies);
    return start();
  }
  attempt_.leaving.clear();
  HostCheck& check = check_.emplace(HostCheck{plan_.ranks.front().host, "gather"});
  if (attempt_.failure) {
    check.outcome = CheckOutcome::Failed;
    check.detail =
        fmt::format("A trial gather failed{}. {}",
                    forgoes_peer_copies() ? ", with and without peer-to-peer copies" : "", *attempt_.failure);
    check.remedy = "Run 'lockstep doctor --verbose' for the ranks' logs, and check the devices and the network.";
  } else if (failure_with_peer_copies_) {
    check.outcome = CheckOutcome::Warning;
    check.detail =
        fmt::format("A trial gather failed with peer-to-peer copies, so they are turned off. {} Without them: {}",
                    *failure_with_peer_copies_, describe_timing());
    check.remedy =
        "For their speed, turn off ACS and the IOMMU in the hosts' firmware. To skip this trial, set "
        "NCCL_P2P_DISABLE=1.";
  } else {
    check.detail = describe_timing();
  }
}

std::string GatherTrial::describe_timing() const {
  if (plan_.ranks.size() == 1) return "One rank opened its device, and read back the right values.";
  double slowest_seconds = 0;
  double least_speed = std::numeric_limits<double>::max();
  for (const auto& [rank, text] : attempt_.timings) {
    double seconds = 0;
    double speed = 0;
    std::istringstream(text) >> seconds >> speed;
    slowest_seconds = std::max(slowest_seconds, seconds);
    least_speed = std::min(least_speed, speed);
  }
  std::string transport = plan_.ranks.front().device.kind == DeviceKind::Cuda ? "NCCL" : "Gloo over TCP";
  if (!attempt_.transports.empty()) transport += fmt::format(" over {}", fmt::join(attempt_.transports, " and "));
  return fmt::format("{} ranks gathered the right values with {}: {:.2f} ms for a small one, and {} into each rank.",
                     plan_.ranks.size(), transport, 1000 * slowest_seconds, format_speed(least_speed));
}

}  // namespace lockstep
