#include "app/cli/commands/bench_figures.h"

#include <algorithm>
#include <map>

namespace lockstep::cli {
namespace {

double median_of(std::span<const BatchTiming> runs, double BatchTiming::* figure) {
  std::vector<double> values;
  for (const BatchTiming& run : runs) values.push_back(run.*figure);
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

double BenchFigures::roofline_tokens_per_second() const {
  const double streaming =
      streamed_bytes > 0 && host_bytes_per_second > 0 ? static_cast<double>(streamed_bytes) / host_bytes_per_second : 0;
  return batch / std::max(streaming, static_cast<double>(step_bytes) / copy_bytes_per_second);
}

void CollectiveClock::observe(std::span<const Record> records) {
  for (size_t index = 1; index < records.size(); ++index) {
    const Record& record = records[index];
    const uint64_t since_ns = records[index - 1].left_ns;
    if (since_ns == 0 || record.entered_ns < since_ns || record.left_ns < record.entered_ns) continue;
    inside_ns_ += record.left_ns - record.entered_ns;
    total_ns_ += record.left_ns - since_ns;
  }
}

std::optional<double> CollectiveClock::fraction() const {
  if (total_ns_ == 0) return std::nullopt;
  return static_cast<double>(inside_ns_) / static_cast<double>(total_ns_);
}

int64_t decode_step_bytes(const JobPlan& plan, int sequences, int64_t context) {
  int64_t total = 0;
  for (const StagePlan& stage : plan.stages) {
    std::map<std::string, int64_t> device_bytes;
    int64_t busiest = 0;
    for (int index = stage.ranks.begin; index < stage.ranks.end; ++index) {
      const RankPlan& rank = plan.ranks[index];
      const std::string& device = rank.device.uuid.empty() ? rank.host : rank.device.uuid;
      busiest = std::max(busiest,
                         device_bytes[device] += rank.weights_read(sequences) + sequences * rank.cache_read(context));
    }
    total += busiest;
  }
  return total;
}

BatchTiming time_batch(std::span<const SequenceFinished> sequences) {
  BatchTiming timing;
  double start = sequences.front().first_token_seconds;
  double end = start;
  double decoded_tokens = 0;
  for (const SequenceFinished& sequence : sequences) {
    timing.first_token_seconds = std::max(timing.first_token_seconds, sequence.first_token_seconds);
    start = std::min(start, sequence.first_token_seconds);
    end = std::max(end, sequence.first_token_seconds + sequence.decode_seconds);
    decoded_tokens += static_cast<double>(sequence.tokens.size()) - 1;  // The first comes from the prefill.
  }
  if (end > start) timing.decode_tokens_per_second = decoded_tokens / (end - start);
  return timing;
}

BatchTiming median(std::span<const BatchTiming> runs) {
  return {median_of(runs, &BatchTiming::first_token_seconds), median_of(runs, &BatchTiming::decode_tokens_per_second)};
}

}  // namespace lockstep::cli
