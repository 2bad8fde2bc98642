#include "engine/job/launch/gather_trial.h"

#include <algorithm>
#include <limits>

#include <fmt/format.h>

#include "engine/base/strings.h"
#include "engine/job/launch/host_checks.h"

namespace lockstep {
namespace {

// Opening eight GPUs that have been idle can take a minute.
constexpr std::chrono::seconds kOpeningTimeout{180};
constexpr std::chrono::seconds kSelftestTimeout{900};
constexpr std::chrono::seconds kGatherTimeout{45};

}  // namespace

GatherTrial::GatherTrial(std::vector<StartRanks> orders, std::vector<NcclFeature> dispensable, SendToHost send)
    : orders_(std::move(orders)),
      opening_timeout_(kOpeningTimeout),
      dispensable_(std::move(dispensable)),
      send_(std::move(send)) {
  for (const StartRanks& order : orders_) {
    if (order.ranks.empty()) continue;
    plan_ = order.ranks.front().plan;
    if (order.ranks.front().trial.value_or(TrialTasks{}).checks_kernels) opening_timeout_ = kSelftestTimeout;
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
    note_log(*logged);
  } else if (const auto* report = std::get_if<TrialReport>(&message);
             report && Range{0, static_cast<int>(plan_.ranks.size())}.contains(report->rank)) {
    attempt_.reports[report->rank] = *report;
    if (attempt_.reports.size() == plan_.ranks.size()) dismiss(std::nullopt);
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
void GatherTrial::note_log(const RankLogged& logged) {
  constexpr std::string_view kVia = " via ";
  const std::string& line = logged.line;
  if (const size_t warning = line.find("NCCL WARN "); warning != std::string::npos) {
    attempt_.nccl_error = fmt::format(" Rank {} logged: {}", logged.rank, line.substr(warning));
  }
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
  const std::chrono::seconds timeout = all_joining || attempt_.dismissed ? kGatherTimeout : opening_timeout_;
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
  attempt_.failure = failure ? std::optional(*failure + attempt_.nccl_error) : std::nullopt;
  attempt_.dismissed = true;
  attempt_.waited = {};
  for (size_t host = 0; host < orders_.size(); ++host) {
    if (orders_[host].ranks.empty()) continue;
    attempt_.leaving.insert(host);
    send_(host, DismissRanks{});
  }
}

void GatherTrial::conclude() {
  if (attempt_.failure && may_retry_ && forgone_ < dispensable_.size()) {
    if (forgone_ == 0) first_failure_ = *attempt_.failure;
    for (StartRanks& order : orders_) order.environment.push_back(dispensable_[forgone_].turned_off());
    ++forgone_;
    return start();
  }
  attempt_.leaving.clear();
  std::vector<std::string_view> names;
  std::vector<std::string> settings;
  for (const NcclFeature& feature : forgone()) {
    names.push_back(feature.name);
    settings.push_back(fmt::format("{}={}", feature.variable, feature.off));
  }
  HostCheck& check = check_.emplace(HostCheck{plan_.ranks.front().host, "gather"});
  if (attempt_.failure) {
    check.outcome = CheckOutcome::Failed;
    check.detail = fmt::format("A trial gather failed{}{}. {}", names.empty() ? "" : ", with and without ",
                               fmt::join(names, " and "), *attempt_.failure);
    check.remedy = "Run 'lockstep doctor --verbose' for the ranks' logs, and check the devices and the network.";
  } else if (!names.empty()) {
    check.outcome = CheckOutcome::Warning;
    check.detail = fmt::format("A trial gather failed, so the job does without {}. {} Then: {}",
                               fmt::join(names, " and "), first_failure_, describe_timing());
    check.remedy =
        fmt::format("{} To spare the failed trial, set {}.", forgone().back().remedy, fmt::join(settings, " and "));
  } else {
    check.detail = describe_timing();
  }
}

std::string GatherTrial::describe_timing() const {
  if (plan_.ranks.size() == 1) return "One rank opened its device.";
  LinkRates worst{0, std::numeric_limits<double>::max()};
  for (const auto& [rank, report] : attempt_.reports) {
    const int others = plan_.topology(rank).peers().size() - 1;
    if (others == 0) continue;
    worst = {std::max(worst.latency_seconds, others * report.gather.latency_seconds),
             std::min(worst.bytes_per_second, report.gather.bytes_per_second)};
  }
  if (plan_.stages.size() == plan_.ranks.size()) {
    return fmt::format("{} ranks passed on the right values under TLS, and need no gather.", plan_.ranks.size());
  }
  std::string transport = plan_.ranks.front().device.kind == DeviceKind::Cuda ? "NCCL" : "TLS";
  if (!attempt_.transports.empty()) transport += fmt::format(" over {}", fmt::join(attempt_.transports, " and "));
  return fmt::format("{} ranks gathered the right values with {}: {:.2f} ms for a small one, and {} into each rank.",
                     plan_.ranks.size(), transport, 1000 * worst.latency_seconds, format_speed(worst.bytes_per_second));
}

std::vector<HostCheck> GatherTrial::kernel_checks() const {
  std::vector<HostCheck> checks;
  for (const auto& [number, report] : attempt_.reports) {
    if (report.kernel_checks == 0) continue;
    const RankPlan& rank = plan_.ranks[number];
    HostCheck& check = checks.emplace_back(
        HostCheck{rank.host, "kernels", CheckOutcome::Passed,
                  fmt::format("{} passed all {} checks of its kernels.", label(rank.device), report.kernel_checks)});
    if (report.failed_checks.empty()) continue;
    check.outcome = CheckOutcome::Failed;
    check.detail = fmt::format("{} failed {} of {} checks of its kernels. The first was {}", label(rank.device),
                               report.failed_checks.size(), report.kernel_checks, report.failed_checks.front());
    check.remedy = "Do not trust its answers. If others of its kind fail in the same way, report it.";
  }
  return checks;
}

}  // namespace lockstep
