#include <algorithm>
#include <ctime>
#include <map>

#include <fmt/chrono.h>

#include "app/cli/commands.h"
#include "app/cli/doctor/job_checks.h"
#include "app/cli/terminal/host_dialogue.h"
#include "app/cli/terminal/terminal.h"
#include "engine/base/queue.h"
#include "engine/job/launch/placement.h"
#include "engine/os/folders.h"

namespace lockstep::cli {
namespace {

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

CheckReport check_hosts(const SessionOptions& options, bool checks_kernels) {
  const DeferredInterrupts deferred;  // So that the controller ends its logins.
  Queue<Event> events;
  const auto controller = start_controller(default_node_program(), [&](Event event) { events.push(std::move(event)); });
  controller->send(LaunchJob{.options = options.job, .goal = LaunchGoal::Check, .checks_kernels = checks_kernels});
  CheckReport report;
  while (true) {
    const std::optional<Event> event = events.pop(kInterruptLatency);
    check_interrupt();
    if (!event) continue;
    if (const auto* check = std::get_if<HostCheck>(&*event)) {
      report.checks.push_back(*check);
    } else if (const auto* host = std::get_if<HostSurveyed>(&*event)) {
      report.hosts.push_back(*host);
    } else if (const auto* line = std::get_if<LogLine>(&*event)) {
      if (options.verbose) show_log(*line);
    } else if (const auto* ended = std::get_if<JobEnded>(&*event)) {
      terminal().clear_progress();
      if (ended->failure) throw Error(*ended->failure);
      report.checks = by_host(report.checks, options.job.hosts);
      return report;
    } else {
      attend_to_hosts(*event, *controller);
    }
  }
}

}  // namespace

void doctor_command(Subcommand& command) {
  auto& options = command.make<SessionOptions>();
  auto& is_full = command.make<bool>();
  auto& file = command.make<std::optional<std::filesystem::path>>();
  command.flag("--full", "Also check every device's kernels, compare splits, cause a stall, and measure speed",
               is_full);
  command.text("--report", "FILE", "Write a report without secrets (default with --full: lockstep-report-TIME.json)",
               file);
  options.declare(command);

  command.run = [&] {
    read_hosts(options.job);
    if (is_full && !file) file = fmt::format("lockstep-report-{:%FT%H%M%SZ}.json", fmt::gmtime(std::time(nullptr)));
    if (file) make_writable_folder(std::filesystem::absolute(*file).parent_path(), "the report");
    CheckReport report = check_hosts(options, is_full);
    if (is_full) check_jobs(options, report);
    terminal().print(options.json ? checks_json(report, file) + "\n" : checks_table(report));
    if (file) {
      write_report(report, options.job, *file);
      terminal().note(fmt::format("The report is in {}.", file->string()));
    }
    if (report.failures() > 0)
      throw environment_error("{} of {} checks failed.", report.failures(), report.checks.size());
  };
}

}  // namespace lockstep::cli
