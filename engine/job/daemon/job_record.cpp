#include "engine/job/daemon/job_record.h"

#include <algorithm>

#include "engine/base/overloaded.h"
#include "engine/job/recovery/stall_clock.h"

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
  const auto restarting = [&](const JobRestarting& restart) {
    attempt_ = {.restart = restart};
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
                        [&](const VerdictChanged& change) { note_verdict(change); }, [](const auto& /*passing*/) {}},
             event);
}

void JobRecord::note_verdict(const VerdictChanged& change) {
  if (!change.verdict) {
    attempt_.verdict.reset();
  } else if (change.permanent || change.verdict->kind != VerdictKind::NonFinite) {  // That concerned one request.
    attempt_.verdict = change;
  }
}

std::vector<Event> JobRecord::replay() const {
  std::vector<Event> events;
  const auto add_all = [&](const auto& items) { events.insert(events.end(), items.begin(), items.end()); };
  const auto add = [&](const auto& item) {
    if (item) events.emplace_back(*item);
  };
  add(attempt_.restart);
  add_all(attempt_.surveys);
  add_all(attempt_.checks);
  add_all(attempt_.hosts);
  add(attempt_.planned);
  add(attempt_.ready);
  add_all(logs_);
  add(attempt_.telemetry);
  add(attempt_.verdict);
  add(question_);
  add(end_);
  return events;
}

JobStanding JobRecord::standing() const {
  const bool failed = attempt_.verdict && attempt_.verdict->permanent;
  if (end_) return end_->failure || failed ? JobStanding::Failed : JobStanding::Finished;
  if (stopping_) return JobStanding::Stopping;
  // A reconnection that was not needed after all leaves its question behind. It is still replayed, since later ones
  // wait for its answer.
  if (question_ && (!attempt_.ready || attempt_.verdict)) return JobStanding::Asking;
  if (failed) return JobStanding::Failed;
  if (attempt_.verdict && is_stall(*attempt_.verdict)) return JobStanding::Stalled;
  if (attempt_.ready) return JobStanding::Ready;
  return attempt_.restart ? JobStanding::Restarting : JobStanding::Launching;
}

void JobRecord::describe(JobSummary& summary) const {
  summary.standing = standing();
  summary.ranks = attempt_.planned ? static_cast<int>(attempt_.planned->plan.ranks.size()) : 0;
  summary.verdict = attempt_.verdict ? attempt_.verdict->verdict : std::nullopt;
  if (end_ && end_->failure) {
    summary.detail = end_->failure->message;
  } else if (summary.standing == JobStanding::Asking) {
    summary.detail = "A login has a question. Attach to answer it.";
  } else if (summary.standing == JobStanding::Restarting) {
    summary.detail = attempt_.restart->reason;
  } else {
    summary.detail = summary.verdict ? summary.verdict->message : "";
  }
}

}  // namespace lockstep
