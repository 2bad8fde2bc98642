#include "engine/job/daemon/job_record.h"

#include <algorithm>

#include "engine/base/overloaded.h"

namespace lockstep {
namespace {

constexpr size_t kKeptLogLines = 200;

/// Replaces the item that has the same key, or else adds one.
template <typename Item, typename Key>
void keep_latest(std::vector<Item>& items, const Item& item, Key key) {
  const auto known = std::ranges::find(items, key(item), key);
  if (known == items.end()) {
    items.push_back(item);
  } else {
    *known = item;
  }
}

}  // namespace

void JobRecord::note(const Event& event) {
  const auto by_host = [](const auto& item) { return item.host; };
  const auto by_check = [](const HostCheck& check) { return std::pair(check.host, check.name); };
  const auto logged = [&](const LogLine& line) {
    logs_.push_back(line);
    if (logs_.size() > kKeptLogLines) logs_.pop_front();
  };
  const auto restarting = [&](const JobRestarting& /*restart*/) {
    attempt_ = {};
    question_.reset();
  };
  const auto ended = [&](const JobEnded& end) {
    end_ = end;
    question_.reset();
  };
  std::visit(Overloaded{logged, restarting, ended,
                        [&](const HostProgress& progress) { keep_latest(attempt_.hosts, progress, by_host); },
                        [&](const HostSurveyed& survey) { keep_latest(attempt_.surveys, survey, by_host); },
                        [&](const HostCheck& check) { keep_latest(attempt_.checks, check, by_check); },
                        [&](const HostKeyQuestion& question) { question_ = question; },
                        [&](const SecretQuestion& question) { question_ = question; },
                        [&](const JobPlanned& planned) { attempt_.planned = planned; },
                        [&](const JobReady& ready) { attempt_.ready = ready; },
                        [&](const Telemetry& telemetry) { attempt_.telemetry = telemetry; },
                        [&](const JobStatus& status) { status_ = status; },
                        [&](const RequestCounts& counts) { counts_ = counts; }, [](const auto& /*passing*/) {}},
             event);
}

std::vector<Event> JobRecord::replay() const {
  std::vector<Event> events;
  const auto add_all = [&](const auto& items) { events.insert(events.end(), items.begin(), items.end()); };
  const auto add = [&](const auto& item) {
    if (item) events.emplace_back(*item);
  };
  add_all(attempt_.surveys);
  add_all(attempt_.checks);
  add_all(attempt_.hosts);
  add(attempt_.planned);
  add(attempt_.ready);
  add_all(logs_);
  add(attempt_.telemetry);
  events.emplace_back(status_);
  add(question_);
  add(end_);
  return events;
}

JobStanding JobRecord::standing() const {
  if (end_) return end_->failure || status_.failed() ? JobStanding::Failed : JobStanding::Finished;
  if (status_.phase == JobPhase::Stopping) return JobStanding::Stopping;
  // A reconnection that was not needed after all leaves its question behind. It is still replayed, since later ones
  // wait for its answer.
  if (question_ && (status_.phase != JobPhase::Ready || status_.verdict)) return JobStanding::Asking;
  if (status_.halted()) return status_.failed() ? JobStanding::Failed : JobStanding::Stalled;
  if (status_.phase == JobPhase::Ready) return JobStanding::Ready;
  return status_.restart ? JobStanding::Restarting : JobStanding::Launching;
}

void JobRecord::describe(JobSummary& summary) const {
  summary.standing = standing();
  summary.ranks = attempt_.planned ? static_cast<int>(attempt_.planned->plan.ranks.size()) : 0;
  summary.verdict = status_.verdict;
  summary.generated_tokens = counts_.generated_tokens;
  summary.waiting_sequences = counts_.waiting_sequences;
  summary.running_sequences = counts_.running_sequences;
  if (end_ && end_->failure) {
    summary.detail = end_->failure->message;
  } else if (summary.standing == JobStanding::Asking) {
    summary.detail = "A login has a question. Attach to answer it.";
  } else if (summary.standing == JobStanding::Restarting) {
    summary.detail = status_.restart->sentence();
  } else {
    summary.detail = summary.verdict ? summary.verdict->message : "";
  }
}

}  // namespace lockstep
