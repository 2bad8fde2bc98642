#include "app/cli/bench_figures.h"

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

int64_t decode_step_bytes(const JobPlan& plan) {
  int64_t total = 0;
  for (const StagePlan& stage : plan.stages) {
    std::map<std::string, int64_t> device_bytes;
    int64_t busiest = 0;
    for (int index = stage.ranks.begin; index < stage.ranks.end; ++index) {
      const RankPlan& rank = plan.ranks[index];
      const std::string& device = rank.device.uuid.empty() ? rank.host : rank.device.uuid;
      busiest = std::max(busiest, device_bytes[device] += rank.decode_bytes);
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
