#include "ui/state/job/history.h"

#include "ui/state/job/job.h"

namespace lockstep::ui {
namespace {

constexpr double kIntervalSeconds = 0.9;  // The job's tick of a second comes a little early at times.
constexpr int kMostQuietSamples = 5;

bool alike(const History::Sample& one, const History::Sample& other) {
  return one.tokens_per_second == other.tokens_per_second && one.waiting == other.waiting &&
         one.running == other.running && one.ranks == other.ranks;
}

}  // namespace

History::History(Job& job) : job_(job) {
  connect(&job, &Job::launched, this, [this] {
    samples_.clear();
    Q_EMIT changed();
  });
  connect(&job, &Job::changed, this, &History::sample);
}

void History::sample() {
  const JobState& job = job_.state();
  const double elapsed = samples_.empty() ? 1 : job.now_seconds - samples_.back().seconds;
  if (!job.active() || job.ranks.empty() || elapsed < kIntervalSeconds) return;
  const JobSummary& summary = job_.summary();
  Sample latest{job.now_seconds, job.tokens_per_second, summary.waiting_sequences, summary.running_sequences};
  latest.ranks.reserve(job.ranks.size());
  for (const RankState& rank : job.ranks) {
    RankSample& measured = latest.ranks.emplace_back();
    if (!rank.status || !rank.status->memory || !job.is_current(rank)) continue;
    measured = {present_use(job, rank), rank.used_bytes(), rank.status->memory->busy_percent};
  }
  const bool quiet = samples_.size() > 1 && alike(latest, samples_.back());
  samples_.push_back(std::move(latest));
  while (job.now_seconds - samples_.front().seconds > kSpanSeconds) samples_.pop_front();
  if (quiet && ++quiet_samples_ < kMostQuietSamples) return;
  quiet_samples_ = 0;
  Q_EMIT changed();
}

std::vector<History::Run> History::runs(const Measure& measure) const {
  std::vector<Run> found;
  bool running = false;
  for (const Sample& past : samples_) {
    const std::optional<double> value = measure(past);
    if (value) {
      Run& run = running ? found.back() : found.emplace_back();
      if (run.size() >= 2 && run.back().y() == *value && run[run.size() - 2].y() == *value) run.pop_back();
      run.emplace_back(past.seconds - samples_.back().seconds, *value);
    }
    running = value.has_value();
  }
  return found;
}

}  // namespace lockstep::ui
