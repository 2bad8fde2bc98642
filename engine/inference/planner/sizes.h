#pragma once

#include "engine/api/plan.h"
#include "engine/inference/model/layout.h"

/// The context, KV cache and step of a job, whatever its memory. They vary with one number of tokens, never falling as
/// it rises, so that the planner can search for the most that fit. What `options` give stays as it is.
namespace lockstep {

inline constexpr int kMaxKvTokens = 1 << 28;

/// The longest default context of a job that is tuned for latency.
inline constexpr int kLatencyTokens = 32768;

/// A default context is kept up to this length even at a cost in speed, by offloading or with more stages.
inline constexpr int kUsefulContext = 8192;

/// For throughput, a sequence needs the first of these in the KV cache, and gains from no more than the second.
inline constexpr int kShortRequestTokens = 256;
inline constexpr int kLongRequestTokens = 2048;

/// The sizes for latency, from which every plan starts.
Capacity initial_sizes(const ModelConfig& config, DType type, DeviceKind device, const PlanOptions& options);

/// Lowers the default number of sequences, if that frees memory. Returns whether it did.
bool lower_sequences(const ModelConfig& config, const PlanOptions& options, Capacity& sizes);

/// With the context and the cache at no more than `tokens`.
Capacity lowered_sizes(Capacity sizes, const PlanOptions& options, int tokens);

/// The least for lowered_sizes() that leaves a job worth running, and the least that leaves kUsefulContext.
int fewest_tokens(const Capacity& sizes, const PlanOptions& options);
int useful_tokens(const Capacity& sizes, const PlanOptions& options);

/// With a cache of at least `tokens`. For throughput, also with a context to match, and a step for as many requests as
/// `load_tokens` of cache can hold.
Capacity raised_sizes(const ModelConfig& config, const PlanOptions& options, const JobPlan& plan, int tokens,
                      int load_tokens);

/// The most for raised_sizes() that the options call for.
int most_tokens(const ModelConfig& config, const PlanOptions& options, const JobPlan& plan);

/// Rounds down to 4, 5, 6 or 7 times a power of two, so that a size stays the same when free memory changes a little.
int round_tokens(int tokens);

}  // namespace lockstep
