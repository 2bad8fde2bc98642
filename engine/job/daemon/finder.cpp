#include "engine/job/daemon/finder.h"

#include <deque>
#include <set>

#include "engine/base/queue.h"
#include "engine/job/daemon/gateway.h"
#include "engine/job/daemon/gateway_link.h"
#include "engine/job/daemon/job_entry.h"
#include "engine/os/waiting.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr auto kCancelLatency = 100ms;

/// After the login. A gateway's own waits are all shorter.
constexpr auto kGatewayTimeout = 60s;

/// A controller that takes longer to stop its job is ended by signals.
constexpr auto kStopTimeout = 30s;

void attend(const Event& event, GatewayLink& link, const Attendant& attendant) {
  if (attendant) return attendant(event, link);
  if (const auto* question = std::get_if<HostKeyQuestion>(&event)) link.send(AnswerHostKey{question->key.host});
  if (const auto* question = std::get_if<SecretQuestion>(&event)) link.send(AnswerSecret{question->prompt.host});
}

/// Runs an action that is answered with a JobList, at all places at once.
std::vector<JobsFound> ask_all(const std::filesystem::path& node_program, const std::vector<ControllerPlace>& places,
                               const char* action, const std::string& id, const Attendant& attendant,
                               const std::stop_token& cancel) {
  Queue<std::pair<size_t, GatewayEvent>> inbox;
  std::deque<GatewayLink> links;
  std::vector<JobsFound> results;
  std::set<size_t> waiting;
  for (size_t index = 0; index < places.size(); ++index) {
    links.emplace_back(node_program, places[index], action, id,
                       [&inbox, index](GatewayEvent event) { inbox.push({index, std::move(event)}); });
    results.push_back({places[index]});
    waiting.insert(index);
  }
  std::set<size_t> logging_in = waiting;
  for (auto silence = 0ms; !waiting.empty() && !cancel.stop_requested() && silence < kGatewayTimeout;) {
    auto item = inbox.pop(kCancelLatency);
    silence = item || !logging_in.empty() ? 0ms : silence + kCancelLatency;
    if (!item) continue;
    auto& [index, input] = *item;
    if (const auto* event = std::get_if<Event>(&input)) {
      attend(*event, links[index], attendant);
      continue;
    }
    logging_in.erase(index);
    if (auto* list = std::get_if<JobList>(&input); list != nullptr && waiting.erase(index) > 0) {
      results[index].jobs = std::move(list->jobs);
    }
    if (const auto* closed = std::get_if<GatewayClosed>(&input); closed != nullptr && waiting.erase(index) > 0) {
      results[index].failure = closed->cause;
    }
  }
  for (const size_t index : waiting) {
    results[index].failure = {ErrorKind::Environment, fmt::format("No answer came from {}.", places[index].name())};
  }
  return results;
}

/// Returns the job's last event, if it came and the controller then hung up.
std::optional<JobEnded> ask_to_stop(const std::filesystem::path& node_program, const ControllerPlace& place,
                                    const JobSummary& job, const Attendant& attendant, const std::stop_token& cancel) {
  Queue<GatewayEvent> inbox;
  GatewayLink link(node_program, place, kAttachAction, job.id,
                   [&inbox](GatewayEvent event) { inbox.push(std::move(event)); });
  link.post(FollowJob{});
  link.post(Command(StopJob{}));
  std::optional<JobEnded> end;
  for (Deadline deadline; !has_passed(deadline);) {
    if (cancel.stop_requested()) throw environment_error("The wait for job {} was cancelled.", job.id);
    const std::optional<GatewayEvent> input = inbox.pop(kCancelLatency);
    if (!input) continue;
    if (std::holds_alternative<GatewayOpened>(*input)) deadline = deadline_in(kStopTimeout);
    if (const auto* closed = std::get_if<GatewayClosed>(&*input)) {
      if (!deadline) throw Error(closed->cause);  // The login failed.
      return end;
    }
    if (const auto* event = std::get_if<Event>(&*input)) {
      if (const auto* ended = std::get_if<JobEnded>(event)) end = *ended;
      if (!deadline) attend(*event, link, attendant);
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<JobsFound> find_jobs(const std::filesystem::path& node_program, const std::vector<ControllerPlace>& places,
                                 const Attendant& attendant, const std::stop_token& cancel) {
  std::vector<JobsFound> results = ask_all(node_program, places, kListAction, "", attendant, cancel);
  std::set<std::string> seen;
  for (JobsFound& found : results) {
    std::erase_if(found.jobs, [&](const JobSummary& job) { return !seen.insert(job.id).second; });
  }
  return results;
}

std::optional<JobEnded> stop_job(const std::filesystem::path& node_program, const ControllerPlace& place,
                                 const JobSummary& job, const Attendant& attendant, const std::stop_token& cancel) {
  check_job_id(job.id);
  if (job.standing != JobStanding::Silent && job.standing != JobStanding::Incompatible) {
    if (std::optional<JobEnded> end = ask_to_stop(node_program, place, job, attendant, cancel)) return end;
  }
  const std::optional<Failure> failure =
      ask_all(node_program, {place}, kEndAction, job.id, attendant, cancel)[0].failure;
  if (failure) throw Error(*failure);
  return std::nullopt;
}

}  // namespace lockstep
