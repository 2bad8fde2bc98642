#include "engine/inference/planner/sizes.h"

#include <algorithm>
#include <bit>

#include "engine/inference/planner/rank_shard.h"

namespace lockstep {
namespace {

constexpr int kShortestContext = 128;
constexpr int kShortContextsCached = 4;

constexpr int kLatencySequences = 64;
constexpr int kRecurrentSequences = 16;  // A state is as large as the keys and values of thousands of tokens.
constexpr int kFewestSequences = 2;
constexpr int kGpuStepTokens = 2048;
constexpr int kCpuStepTokens = 256;

// A CPU is bound by arithmetic already in the steps above. A GPU gains from more sequences. Longer steps get a burst of
// prompts read a little sooner, and give each expert more rows, which is worth a small part of a large cache.
constexpr int kThroughputSequences = 512;
constexpr int kLongestGpuStep = 8192;
constexpr int kStepsInCache = 32;

int sequences_within_step(int sequences, const PlanOptions& options) {
  return options.max_sequences.value_or(std::min(sequences, options.step_tokens.value_or(sequences)));
}

}  // namespace

Capacity initial_sizes(const ModelConfig& config, DType type, DeviceKind device, const PlanOptions& options) {
  const int context = options.context.value_or(std::min(config.max_positions, kLatencyTokens));
  const int kv_tokens =
      options.kv_tokens.value_or(std::max(context, std::min(kShortContextsCached * context, kLatencyTokens)));
  const int sequences = sequences_within_step(config.is_recurrent() ? kRecurrentSequences : kLatencySequences, options);
  const int usual_step = std::min(device == DeviceKind::Cuda ? kGpuStepTokens : kCpuStepTokens, kv_tokens);
  return {type, context, kv_tokens, sequences, options.step_tokens.value_or(std::max(usual_step, sequences))};
}

bool lower_sequences(const ModelConfig& config, const PlanOptions& options, Capacity& sizes) {
  Capacity fewest = sizes;
  fewest.sequences = kFewestSequences;
  const bool frees_memory = config.is_recurrent() || fewest.window_pages(config.window()) < sizes.pages();
  if (options.max_sequences || !frees_memory || sizes.sequences <= kFewestSequences) return false;
  sizes.sequences = std::max(sizes.sequences / 2, kFewestSequences);
  return true;
}

Capacity lowered_sizes(Capacity sizes, const PlanOptions& options, int tokens) {
  if (!options.context) sizes.context = std::min(sizes.context, tokens);
  if (!options.kv_tokens) sizes.kv_tokens = std::min(sizes.kv_tokens, tokens);
  return sizes;
}

int fewest_tokens(const Capacity& sizes, const PlanOptions& options) {
  return options.context.value_or(std::min(sizes.context, kShortestContext));
}

int useful_tokens(const Capacity& sizes, const PlanOptions& options) {
  return options.context.value_or(std::min(sizes.context, kUsefulContext));
}

Capacity raised_sizes(const ModelConfig& config, const PlanOptions& options, const JobPlan& plan, int tokens,
                      int load_tokens) {
  Capacity sizes = capacity_of(plan);
  if (!options.kv_tokens) sizes.kv_tokens = std::max(sizes.kv_tokens, tokens);
  if (options.tune_for == Tuning::Latency) return sizes;

  if (!options.context) {
    sizes.context =
        tokens >= config.max_positions ? config.max_positions : std::max(plan.context, round_tokens(tokens));
  }
  if (!uses_gpus(plan)) return sizes;

  // Each stage works on a step of its own, but they share the recurrent states. Those are too dear for short requests.
  const int requests = config.is_recurrent() ? load_tokens / std::min(kLongRequestTokens, plan.context)
                                             : load_tokens / std::min(kShortRequestTokens, plan.context) /
                                                   static_cast<int>(plan.stages.size());
  const int unit = requests < kLatencySequences || config.is_recurrent() ? kFewestSequences : kLatencySequences;
  const int sequences = std::min(requests / unit * unit, kThroughputSequences);
  sizes.sequences = std::max(plan.max_sequences, sequences_within_step(sequences, options));
  const auto long_step = static_cast<int>(std::bit_floor(static_cast<unsigned>(load_tokens / kStepsInCache)));
  const int step = plan.stages.size() == 1 ? std::min(long_step, kLongestGpuStep) : 0;
  if (!options.step_tokens) sizes.step_tokens = std::max({plan.step_tokens, sizes.sequences, step});
  return sizes;
}

int most_tokens(const ModelConfig& config, const PlanOptions& options, const JobPlan& plan) {
  if (options.kv_tokens) return *options.kv_tokens;
  if (options.fills_memory) return kMaxKvTokens;
  if (options.tune_for == Tuning::Latency) return plan.kv_tokens;
  const int context = options.context.value_or(config.max_positions);
  const int sequences = uses_gpus(plan) ? sequences_within_step(kThroughputSequences, options) : plan.max_sequences;
  const int64_t in_flight = std::ssize(plan.stages) * sequences * std::min(context, kLongRequestTokens);
  return std::max({plan.kv_tokens, context, static_cast<int>(std::min<int64_t>(in_flight, kMaxKvTokens))});
}

int round_tokens(int tokens) {
  const int unit = std::max(1, static_cast<int>(std::bit_floor(static_cast<unsigned>(tokens)) / 4));
  return tokens / unit * unit;
}

}  // namespace lockstep
