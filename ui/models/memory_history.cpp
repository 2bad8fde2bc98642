#include "ui/models/memory_history.h"

#include "ui/models/rank_model.h"

namespace lockstep::ui {

bool MemoryHistory::sample(double now_seconds, const std::vector<RankRow>& ranks) {
  constexpr double kIntervalSeconds = 0.45;
  if (ranks.empty() || (!samples_.empty() && now_seconds - samples_.back().seconds < kIntervalSeconds)) return false;
  Sample& latest = samples_.emplace_back(Sample{.seconds = now_seconds});
  for (const RankRow& rank : ranks) latest.bytes.push_back(rank.used_bytes);
  while (now_seconds - samples_.front().seconds > kSpanSeconds) samples_.pop_front();
  return true;
}

std::vector<MemoryHistory::Run> MemoryHistory::runs() const {
  std::vector<Run> runs;
  if (samples_.empty()) return runs;
  const Sample& latest = samples_.back();
  for (size_t rank = 0; rank < latest.bytes.size(); ++rank) {
    bool running = false;
    for (const Sample& past : samples_) {
      const std::optional<int64_t> bytes = past.bytes.at(rank);
      if (bytes && !running) runs.push_back({.rank = static_cast<int>(rank)});
      if (bytes) runs.back().points.emplace_back(past.seconds - latest.seconds, static_cast<double>(*bytes));
      running = bytes.has_value();
    }
  }
  return runs;
}

}  // namespace lockstep::ui
