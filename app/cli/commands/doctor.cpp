#include <algorithm>
#include <array>
#include <map>

#include <nlohmann/json.hpp>

#include "app/cli/commands.h"
#include "app/cli/job_session.h"
#include "app/cli/terminal/host_dialogue.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/terminal.h"
#include "app/cli/terminal/text_format.h"
#include "engine/base/queue.h"
#include "engine/job/launch/placement.h"

namespace lockstep::cli {
namespace {

constexpr std::array<const char*, 3> kOutcomeNames{"ok", "warning", "failed"};

const char* name_of(CheckOutcome outcome) { return kOutcomeNames.at(static_cast<size_t>(outcome)); }

int64_t count(const std::vector<HostCheck>& checks, CheckOutcome outcome) {
  return std::ranges::count(checks, outcome, &HostCheck::outcome);
}

// In the hostfile's order, with the gather, which is of all hosts, last.
std::vector<HostCheck> by_host(const std::vector<HostCheck>& checks, const std::vector<Host>& hosts) {
  std::multimap<ptrdiff_t, const HostCheck*> places;
  for (const HostCheck& check : checks) {
    const auto host = check.name == "gather" ? hosts.end() : std::ranges::find(hosts, check.host, &Host::name);
    places.emplace(host - hosts.begin(), &check);
  }
  std::vector<HostCheck> sorted;
  for (const auto& [place, check] : places) sorted.push_back(*check);
  return sorted;
}

std::string checks_json(const std::vector<HostCheck>& checks) {
  using Ordered = nlohmann::ordered_json;
  Ordered list = Ordered::array();
  for (const HostCheck& check : checks) {
    list.push_back({{"host", check.host},
                    {"name", check.name},
                    {"ok", check.outcome != CheckOutcome::Failed},
                    {"detail", check.detail},
                    {"outcome", name_of(check.outcome)},
                    {"remedy", check.remedy.empty() ? Ordered() : Ordered(check.remedy)}});
  }
  return line_of({{"ok", count(checks, CheckOutcome::Failed) == 0}, {"checks", list}});
}

std::string checks_table(const std::vector<HostCheck>& checks) {
  std::vector<std::vector<std::string>> rows{{"Host", "Check", "Result", ""}};
  const std::string* previous_host = nullptr;
  for (const HostCheck& check : checks) {
    const bool repeated = previous_host != nullptr && *previous_host == check.host;
    rows.push_back({repeated ? "" : check.host, check.name, name_of(check.outcome), check.detail});
    if (!check.remedy.empty()) rows.push_back({"", "", "", "→ " + check.remedy});
    previous_host = &check.host;
  }
  return format_table(rows, rows.front().size());
}

std::vector<HostCheck> collect_checks(const SessionOptions& options) {
  const DeferredInterrupts deferred;  // So that the controller ends its logins.
  Queue<Event> events;
  const auto controller = start_controller(default_node_program(), [&](Event event) { events.push(std::move(event)); });
  controller->send(LaunchJob{options.job, LaunchGoal::Check});
  std::vector<HostCheck> checks;
  while (true) {
    const std::optional<Event> event = events.pop(kInterruptLatency);
    check_interrupt();
    if (!event) continue;
    if (const auto* check = std::get_if<HostCheck>(&*event)) {
      checks.push_back(*check);
    } else if (const auto* line = std::get_if<LogLine>(&*event)) {
      if (options.verbose) show_log(*line);
    } else if (const auto* ended = std::get_if<JobEnded>(&*event)) {
      terminal().clear_progress();
      if (ended->failure) throw Error(*ended->failure);
      return checks;
    } else {
      attend_to_hosts(*event, *controller);
    }
  }
}

}  // namespace

void doctor_command(Subcommand& command) {
  auto& options = command.make<SessionOptions>();
  options.declare(command);

  command.run = [&] {
    read_hosts(options.job);
    const std::vector<HostCheck> checks = by_host(collect_checks(options), options.job.hosts);
    terminal().print(options.json ? checks_json(checks) + "\n" : checks_table(checks));
    if (const int64_t failed = count(checks, CheckOutcome::Failed)) {
      throw environment_error("{} of {} checks failed.", failed, checks.size());
    }
  };
}

}  // namespace lockstep::cli
