#include "tests/job/recovery/soak_job.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include <fmt/format.h>

#include "engine/base/overloaded.h"
#include "engine/job/clocks.h"
#include "engine/job/recovery/recovery_policy.h"
#include "tests/support/event_log.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

constexpr int kQuestions = 7;
constexpr size_t kOpenRequests = 3;
constexpr size_t kStoryLines = 40;
constexpr double kTimeoutSeconds = 300;

/// They differ in length, so that they end and begin in different steps.
Request question(RequestId id) {
  const int kind = static_cast<int>(id % kQuestions);
  return {id,
          fmt::format("The ferry {} leaves at", std::string(1 + 5 * kind, 'a')),
          {.max_new_tokens = 30 + 7 * kind, .temperature = 1, .seed = kind, .ignore_eos = true}};
}

std::vector<uint64_t> undisturbed_digests(const std::string& model) {
  EventLog events;
  const auto controller = start_controller(program("lockstep-node"), events.sink());
  controller->send(LaunchJob{{.model = model, .device = DeviceKind::Cpu}});
  std::vector<uint64_t> digests;
  for (RequestId id = 0; id < kQuestions; ++id) {
    controller->send(question(id));
    digests.push_back(events.await<SequenceFinished>().logits_digest);
  }
  return digests;
}

}  // namespace

SoakJob::SoakJob(const JobOptions& options)
    : probation_seconds_(probation_seconds(options)),
      digests_(undisturbed_digests(options.model)),
      client_(open_job_client(program("lockstep-node"),
                              {[this](Event event) { events_.push(std::move(event)); },
                               [this](const JobSummary& job) { controller_id_ = job.process_id; }})) {
  client_->send(LaunchJob{options});
  wait_until([&] { return ready_seconds_.has_value(); }, "the launch");
  all_ranks_ = plan_.ranks.size();
}

void SoakJob::begin_round(int tokens) {
  is_busy_ = true;
  while (streamed_.size() < kOpenRequests) ask();
  wait_until([&, enough = tokens_ + tokens] { return tokens_ >= enough && ready_seconds_; }, "tokens");
}

void SoakJob::end_round() {
  is_busy_ = false;
  ask();  // It cannot be answered before the job has got over its damage.
  wait_until([&] { return streamed_.empty(); }, "the answers");
  wait_until([&] { return ready_seconds_ && steady_seconds() > *ready_seconds_ + probation_seconds_; }, "a quiet job");
  // Answers go on through an outage of SSH alone, so the controller may not have reconnected yet.
  last_statuses_.clear();
  hears_every_host_ = false;
  wait_until([&] { return ready_seconds_ && !is_halted_ && hears_every_host_; }, "word from every host");
  damage_ = {};
}

void SoakJob::await_all_devices() {
  wait_until([&] { return ready_seconds_ && left_out_.empty() && plan_.ranks.size() == all_ranks_; }, "every device");
}

void SoakJob::wait_until(const std::function<bool()>& condition, const char* what) {
  for (const double start = steady_seconds(); !condition(); handle_next_event()) {
    if (steady_seconds() > start + kTimeoutSeconds) throw environment_error("It has waited in vain for {}.", what);
  }
}

void SoakJob::wait_for(double seconds) {
  wait_until([end = steady_seconds() + seconds] { return steady_seconds() >= end; }, "time");
}

void SoakJob::ask() {
  streamed_[next_request_];
  client_->send(question(next_request_++));
}

void SoakJob::handle_next_event() {
  const std::optional<Event> event = events_.pop(std::chrono::milliseconds(10));
  if (!event) return;
  const auto token = [&](const TokenGenerated& generated) {
    streamed_.at(generated.request).push_back(generated.token.value().token);
    ++tokens_;
  };
  std::visit(Overloaded{token, [&](const JobPlanned& planned) { plan_ = planned.plan; },
                        [&](const LogLine& line) { remember(fmt::format("[{}] {}", line.host, line.text)); },
                        [](const RequestFailed& failed) {
                          throw environment_error("A request failed: {}", failed.failure.message);
                        },
                        [](const JobEnded& end) {
                          throw environment_error("The job ended: {}", end.failure.value_or(Failure{}).message);
                        },
                        [this](const auto& other) {
                          if constexpr (requires { this->check(other); }) this->check(other);
                        }},
             *event);
}

void SoakJob::check(const SequenceFinished& result) {
  if (result.logits_digest != digests_.at(result.request % kQuestions)) {
    throw environment_error("Answer {} has another digest than in an undisturbed run.", result.request);
  }
  if (streamed_.extract(result.request).mapped() != result.tokens) {
    throw environment_error("The stream of answer {} has lost or repeated a token.", result.request);
  }
  ++answers_;
  if (is_busy_) ask();
}

void SoakJob::check(const RequestVerdict& found) {
  remember(found.verdict.message);
  throw environment_error("A healthy request is blamed.");
}

void SoakJob::check(const JobStatus& status) {
  is_halted_ = status.halted();
  if (!status.verdict) return remember("There is no verdict.");
  const Verdict& verdict = *status.verdict;
  remember(fmt::format("{}: {}", to_string(verdict.kind), verdict.message));
  if (status.given_up()) throw environment_error("The job has given up.");
  for (const int rank : verdict.ranks) {
    const std::string& host = plan_.ranks.at(rank).host;
    const bool is_cut_off = verdict.kind == VerdictKind::Unreachable && damage_.cut_hosts.contains(host);
    if (damage_.ranks.contains(rank) || damage_.killed_hosts.contains(host) || is_cut_off) continue;
    // A warning that a rank lags may well be true on a crowded machine.
    if (verdict.kind != VerdictKind::Slow) throw environment_error("Rank {} is blamed, and is healthy.", rank);
    ++slow_warnings_;
  }
}

// The controller repeats the last status of a rank whose agent is silent. A live agent's durations always move.
void SoakJob::check(const Telemetry& telemetry) {
  const auto is_fresh = [](const RankStatus& now, const RankStatus& before) {
    return now.unmoved_seconds != before.unmoved_seconds;
  };
  hears_every_host_ =
      telemetry.ranks.size() == plan_.ranks.size() && std::ranges::equal(telemetry.ranks, last_statuses_, is_fresh);
  last_statuses_ = telemetry.ranks;
}

void SoakJob::check(const JobRestarting& restart) {
  remember(restart.sentence());
  if (damage_.is_survivable) throw environment_error("An outage within the grace has cost a restart.");
  ready_seconds_.reset();
  ++restarts_;
}

void SoakJob::check(const JobReady& ready) {
  remember(fmt::format("Ready, with {} ranks.", plan_.ranks.size()));
  for (const LeftOutDevice& device : ready.left_out) {
    const bool is_new = std::ranges::count(left_out_, device.host, &LeftOutDevice::host) == 0;
    if (is_new && !damage_.hosts_of_ranks.contains(device.host) && !damage_.killed_hosts.contains(device.host)) {
      throw environment_error("{} {} is left out, and is healthy: {}", device.host, device.device, device.reason);
    }
  }
  left_out_ = ready.left_out;
  ready_seconds_ = steady_seconds();
}

void SoakJob::remember(const std::string& line) {
  if (story_.size() == kStoryLines) story_.pop_front();
  story_.push_back(fmt::format("{:.2f} {}", steady_seconds(), line));
}

std::string SoakJob::story() const { return fmt::format("{}", fmt::join(story_, "\n")); }

}  // namespace lockstep::test
