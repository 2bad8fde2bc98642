#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/api/device.h"
#include "engine/api/rates.h"
#include "engine/api/stored_modules.h"
#include "engine/api/topology.h"
#include "engine/base/dtype.h"

namespace lockstep {

/// What one rank will take of its device.
struct MemoryPlan {
  int64_t weight_bytes = 0;
  int64_t kv_bytes = 0;
  int64_t workspace_bytes = 0;
  int64_t overhead_bytes = 0;  ///< The process itself: driver context, libraries, communicator.
  int64_t capacity_bytes = 0;  ///< What it may use.
  int64_t host_bytes = 0;      ///< Pinned memory of its host, for the weights of offloaded layers.

  int64_t total_bytes() const { return weight_bytes + kv_bytes + workspace_bytes + overhead_bytes; }
};

/// What a decode step reads on a rank, where that depends on its sequences.
struct StepReads {
  int64_t expert_bytes = 0;        ///< Of all routed experts,
  double expert_share = 0;         ///< of which one token chooses this share.
  int64_t token_bytes = 0;         ///< Of the cache, for each token of a context.
  int64_t window_token_bytes = 0;  ///< More, for each of its last `window` tokens.
  int window = 0;
  int64_t state_bytes = 0;    ///< The recurrent state of one sequence.
  int64_t fetched_bytes = 0;  ///< From host memory, for one token.
};

/// The multiply-adds of one row on a rank.
struct RowWork {
  int64_t layer_products = 0;
  int64_t head_products = 0;       ///< Only for a row that gets logits.
  int64_t quantised_products = 0;  ///< Among both.
  int64_t narrow_products = 0;     ///< Likewise. A matrix between the widths of DeviceRates counts in part.
  int64_t head_bytes = 0;          ///< Among RankPlan::decode_bytes.
  int sites = 0;
};

struct RankPlan {
  int rank = 0;
  std::string host;
  DeviceInfo device;
  int stage = 0;
  MemoryPlan memory;
  int64_t decode_bytes = 0;  ///< The weights that one token reads.
  int shard_ratio = 1;       ///< Of each layer of its stage, against the other ranks' ratios.
  int offloaded_layers = 0;  ///< Their weights lie in host memory, and are streamed in at every step.
  StepReads reads;
  RowWork work;
  RankRates rates;
  int host_index = 0;  ///< Tells apart hosts of one name, which differ in their port.

  bool shares_host(const RankPlan& other) const { return host == other.host && host_index == other.host_index; }

  /// The weights that so many tokens read together, if they choose their experts evenly.
  int64_t weights_read(int64_t tokens) const;

  /// What a token reads of the cache after a context of this length. A recurrent state is also written.
  int64_t cache_read(int64_t context) const;
};

/// "Rank 2 (node-b, GPU 0)".
std::string introduce(const RankPlan& rank);

struct StagePlan {
  Range ranks;
  Range layers;
};

/// The traffic of one token among the ranks of a stage, or from that stage to the next.
struct LinkPlan {
  Range ranks;
  bool is_stage_transfer = false;
  LinkKind kind = LinkKind::Network;
  int transfers_per_token = 0;
  int64_t bytes_per_token = 0;  ///< What its first rank receives, or sends to the next stage.
  bool is_in_clear = false;     ///< It leaves a host without encryption.
};

/// "NVLink", "PCIe", "host memory", "loopback" or "network".
std::string_view to_string(LinkKind kind);

/// Where the tokens come from that a step verifies ahead of time.
enum class DraftKind : uint8_t {
  None,
  Lookup,  ///< From the prompt and the text so far.
  Mtp,     ///< From the model's own draft layer (multi-token prediction).
  Model,   ///< From a smaller model.
  Auto,    ///< Only in options: the draft model if there is one, or else Mtp where that pays and fits.
};

/// "none", "lookup", "mtp", "model" or "auto".
std::string_view to_string(DraftKind kind);

/// As --draft takes it. Any other name is bad input.
DraftKind parse_draft_kind(std::string_view name);

/// The most rows that drafts fill a step up to. A GPU's GEMMs take so many in one pass over the weights.
inline constexpr int kMostDraftRows = 16;

/// The draft layer or draft model that the leader runs beside its part of the model.
struct DraftPlan {
  DraftSource source;
  int context = 0;        ///< Longer sequences get no drafts.
  int64_t bytes = 0;      ///< Among those of the leader's MemoryPlan.
  double pass_cost = 0;   ///< The time of one pass, as a share of a decode step through all stages.
  double token_cost = 0;  ///< Likewise, of each further token in a pass.
};

/// What the layers' matrices are turned into while they are loaded.
enum class Quantisation : uint8_t {
  None,
  Int8,  ///< With a scale for each output.
  Int4,  ///< With a scale and an offset for each group of inputs.
  Fp8,   ///< E4M3, with a scale for each output.
};

/// As --weights takes it: "auto", "int8", "int4" or "fp8".
std::string_view to_string(Quantisation quantisation);

/// Any other name is bad input.
Quantisation parse_quantisation(std::string_view name);

/// Choices that need no planning to settle, and that reach the ranks as they were given.
struct EngineOptions {
  Quantisation quantisation = Quantisation::None;
  DraftKind draft = DraftKind::Auto;
  bool skips_recording = false;             ///< See BackendSetup.
  bool skips_checks = false;                ///< Ranks do not check their devices.
  bool special_tokens_in_messages = false;  ///< A special token's text in a chat message becomes that token.
  bool fp8_cache = false;                   ///< The KV cache holds E4M3 in place of the job's type.
  std::optional<int> draft_tokens;          ///< For each sequence and step, whether or not they pay.
};

/// What the sizes that the user left open are chosen for.
enum class Tuning : uint8_t {
  Latency,     ///< A few requests at a time, in little memory.
  Throughput,  ///< Many at once, in as much memory as pays.
};

/// "latency" or "throughput".
std::string_view to_string(Tuning tuning);

/// Why each size of a plan is what it is, as phrases for the user.
struct SizeReasons {
  std::string context;
  std::string kv_tokens;
  std::string max_sequences;
  std::string step_tokens;
};

/// How a job is split and sized. It is fixed before any rank starts, and every rank gets the same one.
struct JobPlan {
  DType type = DType::Float32;
  int vocabulary = 0;
  int context = 0;
  int kv_tokens = 0;
  int max_sequences = 0;
  int step_tokens = 0;  ///< The most tokens in one step; longer prompts are prefilled in chunks.
  std::vector<StagePlan> stages;
  std::vector<RankPlan> ranks;
  std::vector<std::string> notes;     ///< Defaults that were lowered to fit, for the user.
  std::optional<std::string> misfit;  ///< Why the job does not fit, and what would.
  std::vector<LinkPlan> links;
  double estimated_tokens_per_second = 0;  ///< For one sequence.
  EngineOptions engine;
  Tuning tuned_for = Tuning::Latency;
  SizeReasons reasons;

  bool has_dense_sites = false;  ///< Its layers pass SiteKind::DenseHidden and DenseOutput.

  /// ModelDescription's, so that ranks load what was planned.
  bool untied_head = false;
  std::vector<QuantisedModule> quantised_modules;
  std::vector<AdaptedModule> adapted_modules;

  double estimated_batch_tokens_per_second = 0;  ///< New tokens, in a batch of typical requests that fills the job.
  std::optional<DraftPlan> drafter;              ///< For DraftKind::Mtp and Model.

  /// Whether every rank's device is.
  bool is_measured() const;

  bool spans_hosts(Range group) const { return !ranks[group.begin].shares_host(ranks[group.end - 1]); }
  bool has_stage_across_hosts() const;
  bool is_in_clear() const;

  bool is_quantised() const { return engine.quantisation != Quantisation::None || !quantised_modules.empty(); }

  /// How the matrices are held: "bfloat16", "int4" or "Q4_K+Q6_K".
  std::string weights_name() const;

  /// Of a weight in the narrowest format, without its scales.
  int weight_bits() const;

  int layers() const { return stages.back().layers.end; }
  int leader() const { return stages.back().ranks.begin; }
  Topology topology(int rank) const {
    Topology result{rank, {}};
    for (const StagePlan& stage : stages) result.stages.push_back(stage.ranks);
    return result;
  }
};

/// A stage of a split that is set by hand.
struct StageChoice {
  int ranks = 0;
  int layers = 0;
};

/// The user's choices. What is given is never changed.
struct PlanOptions {
  std::optional<DType> type;
  std::optional<int> stages;
  std::optional<int> context;
  std::optional<int> kv_tokens;
  std::optional<int> max_sequences;
  std::optional<int> step_tokens;
  std::optional<int64_t> gpu_memory_bytes;
  std::vector<StageChoice> split;  ///< Every stage, or none.
  std::vector<int> shard_ratios;   ///< RankPlan::shard_ratio for every rank, or none.
  bool offload = false;            ///< Layers that do not fit a GPU may lie in host memory.
  EngineOptions engine;
  bool overcommit = false;  ///< A job that does not fit gets a note in place of its misfit, and so is launched.
  Tuning tune_for = Tuning::Latency;
  bool fills_memory = false;         ///< Without `kv_tokens`, the KV cache takes all that fits.
  bool requires_encryption = false;  ///< Not even `stages` or `split` may put traffic between hosts in the clear.
};

}  // namespace lockstep
