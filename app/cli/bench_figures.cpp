#include "app/cli/bench_figures.h"

#include <algorithm>
#include <map>

#include <nlohmann/json.hpp>

#include "app/cli/terminal.h"
#include "engine/base/json.h"
#include "engine/base/units.h"

namespace lockstep::cli {
namespace {

double median_of(std::span<const BatchTiming> runs, double BatchTiming::* figure) {
  std::vector<double> values;
  for (const BatchTiming& run : runs) values.push_back(run.*figure);
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

double BenchFigures::floor_tokens_per_second() const {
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

int64_t decode_step_bytes(const JobPlan& plan, int64_t cached_tokens) {
  int64_t total = 0;
  for (const StagePlan& stage : plan.stages) {
    std::map<std::string, int64_t> device_bytes;
    int64_t busiest = 0;
    for (int index = stage.ranks.begin; index < stage.ranks.end; ++index) {
      const RankPlan& rank = plan.ranks[index];
      const std::string& device = rank.device.uuid.empty() ? rank.host : rank.device.uuid;
      const int64_t kv_bytes = rank.memory.kv_bytes / plan.kv_tokens * cached_tokens;
      busiest = std::max(busiest, device_bytes[device] += rank.decode_bytes + kv_bytes);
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

std::string bench_table(const BenchFigures& figures, int repeats) {
  std::string first_token = fmt::format("{:.1f} ms", figures.first_token_seconds * 1e3);
  if (figures.prefill_floor_seconds) {
    first_token +=
        fmt::format(", {:.2f} times the {:.1f} ms of its products in cuBLASLt",
                    figures.first_token_seconds / *figures.prefill_floor_seconds, *figures.prefill_floor_seconds * 1e3);
  }
  std::vector<std::vector<std::string>> rows{
      {"Device", figures.device},
      {"Work", fmt::format("batch {}, {} tokens in and {} out; the median of {}", figures.batch,
                           format_count(figures.prompt_tokens), format_count(figures.new_tokens), repeats)},
      {"Start", fmt::format("{:.2f} s to ready, {:.2f} s to the first token", figures.ready_seconds,
                            figures.start_to_token_seconds)},
      {"First token", first_token},
      {"Decode", fmt::format("{:.1f} tokens/s, {:.1f}% of the floor", figures.decode_tokens_per_second,
                             figures.floor_fraction() * 100)},
      {"Copy speed", fmt::format("{:.1f} GB/s, read plus written", figures.copy_bytes_per_second / 1e9)},
      {"Bandwidth floor", fmt::format("{:.1f} tokens/s, for {} of weights and KV cache a step",
                                      figures.floor_tokens_per_second(), format_bytes(figures.step_bytes))}};
  if (figures.streamed_bytes > 0) {
    rows.push_back({"Offload", fmt::format("{} of those come from the host, at {:.1f} GB/s at best",
                                           format_bytes(figures.streamed_bytes), figures.host_bytes_per_second / 1e9)});
  }
  if (figures.collective_fraction) {
    rows.push_back({"Collectives",
                    fmt::format("{:.1f}% of the leader's time, waiting included", *figures.collective_fraction * 100)});
  }
  return format_table(rows, 2);
}

std::string bench_json(const BenchFigures& figures) {
  const auto or_null = [](const std::optional<double>& value) { return value ? Json(*value) : Json(); };
  return dump_json({{"device", figures.device},
                    {"batch", figures.batch},
                    {"prompt_tokens", figures.prompt_tokens},
                    {"new_tokens", figures.new_tokens},
                    {"ready_seconds", figures.ready_seconds},
                    {"start_to_token_seconds", figures.start_to_token_seconds},
                    {"first_token_seconds", figures.first_token_seconds},
                    {"prefill_floor_seconds", or_null(figures.prefill_floor_seconds)},
                    {"decode_tokens_per_second", figures.decode_tokens_per_second},
                    {"copy_bytes_per_second", figures.copy_bytes_per_second},
                    {"host_bytes_per_second", figures.host_bytes_per_second},
                    {"floor_tokens_per_second", figures.floor_tokens_per_second()},
                    {"floor_fraction", figures.floor_fraction()},
                    {"collective_fraction", or_null(figures.collective_fraction)}});
}

}  // namespace lockstep::cli
