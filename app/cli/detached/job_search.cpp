#include "app/cli/detached/job_search.h"

#include <fmt/format.h>

#include "app/cli/detached/until_interrupted.h"
#include "app/cli/terminal/host_dialogue.h"
#include "app/cli/terminal/terminal.h"
#include "engine/cluster/ssh/login_memory.h"
#include "engine/job/launch/placement.h"

namespace lockstep::cli {
namespace {

Host read_host(const std::string& line) {
  const Hostfile read = parse_hostfile(line);
  if (!read.problems.empty()) throw bad_input("--on: {}", read.problems.front().message);
  if (read.hosts.size() != 1) throw bad_input("--on takes one host, such as node-a or ada@node-a.");
  return read.hosts.front();
}

/// A user or a port that is named must be the line's.
bool describes(const Host& line, const Host& named) {
  return line.name == named.name && (!named.user || line.user == named.user) &&
         (!named.port || line.port == named.port);
}

ControllerPlace place_of(const Host& host, ControllerPlace here) {
  if (!is_this_computer(host)) here.host = host;
  return here;
}

}  // namespace

void JobSearch::declare(const OptionGroup& options) {
  options.text("--on", "HOST", "Look on this host (default: this computer)", on);
  options.text("--hostfile", "FILE", "Look on all these hosts too; with --on, it says how to reach that one", hostfile);
  options.text("--ssh-config", "FILE", "In place of ~/.ssh/config", ssh_config);
}

ControllerPlace JobSearch::named_place() const {
  ControllerPlace here{.ssh_config = ssh_config, .logins = std::make_shared<LoginMemory>()};
  if (!on) return here;
  const Host named = read_host(*on);
  for (const Host& line : hostfile ? load_hostfile(*hostfile) : std::vector<Host>{}) {
    if (describes(line, named)) return place_of(line, here);
  }
  return place_of(named, here);
}

std::vector<JobsFound> JobSearch::find() const {
  std::vector<ControllerPlace> places{named_place()};
  for (const Host& host : hostfile && !on ? load_hostfile(*hostfile) : std::vector<Host>{}) {
    if (!is_this_computer(host)) places.push_back(place_of(host, places.front()));
  }
  std::vector<JobsFound> results = until_interrupted([&](const std::stop_token& cancel) {
    return find_jobs(default_node_program(), places, attend_to_hosts, cancel);
  });
  terminal().clear_progress();
  return results;
}

PlacedJob JobSearch::find_one(const std::optional<std::string>& id) const {
  if (id && id->empty()) throw bad_input("The job's id is empty.");
  const std::vector<JobsFound> results = find();
  std::vector<PlacedJob> matches;
  std::vector<std::string> ids;
  for (const JobsFound& found : results) {
    for (const JobSummary& job : found.jobs) {
      if (id ? job.id.starts_with(*id) : job.standing != JobStanding::Lost) {
        matches.push_back({found.place, job});
        ids.push_back(job.id);
      } else if (job.standing == JobStanding::Lost) {
        terminal().note(fmt::format("Job {} on {} is lost. {}", job.id, found.place.name(), job.detail));
      }
    }
  }
  // Without an id, the job that is meant may be on a host that did not answer.
  if (!id || matches.empty()) require_all_answered(results);
  if (matches.size() > 1) throw bad_input("There are several jobs: {}. Name one.", fmt::join(ids, ", "));
  if (matches.empty()) {
    throw bad_input("There is no job{} on {}{}", id ? " " + *id : "", results.front().place.name(),
                    results.size() > 1 ? " or the hostfile's hosts."
                    : on               ? "."
                                       : ". To look on hosts, add --on HOST or --hostfile FILE.");
  }
  return matches.front();
}

void require_all_answered(const std::vector<JobsFound>& results) {
  std::vector<std::string> names;
  for (const JobsFound& found : results) {
    if (!found.failure) continue;
    if (results.size() == 1) throw Error(*found.failure);
    terminal().note(found.failure->message);
    names.push_back(found.place.name());
  }
  if (!names.empty()) throw environment_error("Jobs on {} could not be looked for.", fmt::join(names, ", "));
}

}  // namespace lockstep::cli
