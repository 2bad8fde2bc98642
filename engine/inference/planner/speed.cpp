#include "engine/inference/planner/speed.h"

#include <array>
#include <cmath>

#include <fmt/core.h>

#include "engine/inference/planner/rank_shard.h"

namespace lockstep {
namespace {

// In the order of LinkKind. Round figures for ordinary hardware.
constexpr std::array<LinkRates, 5> kAssumedLinks{{
    {3e-6, 100e9},  // NVLink
    {6e-6, 10e9},   // PCIe
    {15e-6, 5e9},   // host memory
    {50e-6, 2e9},   // loopback
    {100e-6, 1e9},  // network
}};

constexpr DeviceRates kAssumedGpu{.bytes_per_second = 900e9, .products_per_second = 35e12};
constexpr DeviceRates kAssumedCpu{.bytes_per_second = 20e9, .products_per_second = 100e9};
constexpr double kAchievedShare = 0.8;         // Of a rated bandwidth, with all of a step's overheads.
constexpr double kFetchBytesPerSecond = 24e9;  // PCIe 4.0 × 16

// The overheads that go with measured rates, as on an H100: the small kernels around each collective, what each
// sequence adds to those, and a step's start and end.
constexpr double kSiteSeconds = 2e-6;
constexpr double kSequenceSiteSeconds = 0.15e-6;
constexpr double kStepSeconds = 30e-6;

double share_of_products(const RowWork& work, int64_t some) {
  return static_cast<double>(some) / std::max(1.0, static_cast<double>(work.layer_products + work.head_products));
}

/// What a rank gets of its device, while its stage is at work.
DeviceRates rates_of(const JobPlan& plan, const RankPlan& rank) {
  const bool on_gpu = rank.device.kind == DeviceKind::Cuda;
  DeviceRates rates = rank.rates.device;
  if (plan.is_measured() && !on_gpu) {
    const double narrow = share_of_products(rank.work, rank.work.narrow_products);
    rates.bytes_per_second = 1 / std::lerp(1 / rates.bytes_per_second, 1 / rates.narrow_bytes_per_second, narrow);
    return rates;  // A host's ranks were measured side by side.
  }
  if (!plan.is_measured()) {
    rates = on_gpu ? kAssumedGpu : kAssumedCpu;
    if (rank.device.memory_bytes_per_second > 0) rates.bytes_per_second = rank.device.memory_bytes_per_second;
    rates.bytes_per_second *= kAchievedShare;
    rates.quantised_weights_per_second = INFINITY;
  }
  const int sharers = std::min(ranks_on_device(plan, rank.rank), plan.stages[rank.stage].ranks.size());
  return rates.divided_by(sharers);
}

/// The time for `products` weights, which take up `bytes`.
double gemm_seconds(const JobPlan& plan, const RankPlan& rank, double bytes, double products, double quantised_share,
                    double rows) {
  const DeviceRates rates = rates_of(plan, rank);
  const double reading =
      std::max(bytes / rates.bytes_per_second, quantised_share * products / rates.quantised_weights_per_second);
  const double per_row = products / rates.products_per_second;
  // On a GPU, reading and arithmetic overlap, but not perfectly where they take about as long.
  if (rank.device.kind == DeviceKind::Cuda || !plan.is_measured())
    return std::hypot(reading, std::max(rows - 1, 0.0) * per_row);
  // On a CPU they add up, and the first rows cost more than later ones.
  constexpr double kFewRows = DeviceRates::kFewRows;
  const double few = std::max(reading, kFewRows * products / rates.few_row_products_per_second);
  return rows > kFewRows ? few + (rows - kFewRows) * per_row
                         : std::lerp(reading, few, std::max(rows - 1, 0.0) / (kFewRows - 1));
}

StageTime time_rank(const JobPlan& plan, const RankPlan& rank, const StepLoad& load) {
  const DeviceRates rates = rates_of(plan, rank);
  const RowWork& work = rank.work;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double quantised = share_of_products(work, work.quantised_products);
  const double layer_bytes = real(rank.weights_read(std::max<int64_t>(std::llround(load.rows()), 1)) - work.head_bytes);
  StageTime time{gemm_seconds(plan, rank, layer_bytes, real(work.layer_products), quantised, load.rows()),
                 gemm_seconds(plan, rank, real(work.head_bytes), real(work.head_products), quantised, load.decodes)};
  time.layers_seconds += load.decodes * real(rank.cache_read(load.context)) / rates.bytes_per_second;
  if (plan.is_measured()) {
    time.layers_seconds += work.sites * (kSiteSeconds + load.decodes * kSequenceSiteSeconds);
    time.rest_seconds += kStepSeconds;
  }
  // Offloaded layers arrive while the device computes. More rows choose more experts.
  const int sharers = std::min(ranks_on_device(plan, rank.rank), plan.stages[rank.stage].ranks.size());
  const double fetched = std::min(real(rank.memory.host_bytes), real(rank.reads.fetched_bytes) * load.rows());
  const double fetching = fetched * sharers / kFetchBytesPerSecond;
  return fetching > time.busy_seconds() ? StageTime{fetching} : time;
}

LinkRates or_assumed(const LinkRates& measured, LinkKind kind) {
  return measured.bytes_per_second > 0 ? measured : kAssumedLinks.at(static_cast<size_t>(kind));
}

/// The worst of the links that lead on from the hosts of these ranks.
LinkRates network_among(const JobPlan& plan, Range ranks) {
  LinkRates worst{0, INFINITY};
  for (int rank = ranks.begin; rank < ranks.end; ++rank) {
    if (plan.ranks[rank].shares_host(plan.ranks[(rank + 1) % plan.ranks.size()])) continue;
    const LinkRates own = or_assumed(plan.ranks[rank].rates.next_host, LinkKind::Network);
    worst = {std::max(worst.latency_seconds, own.latency_seconds),
             std::min(worst.bytes_per_second, own.bytes_per_second)};
  }
  return worst;
}

void add_gathers(const JobPlan& plan, const LinkPlan& link, const StepLoad& load, StageTime& time) {
  const Range ranks = link.ranks;
  const LinkRates rates = link.kind == LinkKind::Network ? network_among(plan, {ranks.begin, ranks.end - 1})
                                                         : or_assumed(plan.ranks[ranks.begin].rates.gather, link.kind);
  const double others = ranks.size() - 1;
  const double logit_bytes = ranks.begin == plan.leader() ? 4.0 * plan.vocabulary * others / ranks.size() : 0;
  time.layers_seconds +=
      link.transfers_per_token * others * rates.latency_seconds +
      load.rows() * (static_cast<double>(link.bytes_per_token) - logit_bytes) / rates.bytes_per_second;
  time.rest_seconds += load.decodes * logit_bytes / rates.bytes_per_second;
}

/// A step's way through all stages, in seconds.
struct RoundTime {
  double whole = 0;
  double busiest = 0;  ///< Of the stages.
  double slowest = 0;  ///< Of the stages and links.
};

RoundTime time_round(const JobPlan& plan, const StepLoad& load) {
  RoundTime round;
  for (int stage = 0; stage < std::ssize(plan.stages); ++stage) {
    const StageTime time = time_stage(plan, stage, load);
    round.whole += time.busy_seconds() + time.sending_seconds + time.latency_seconds;
    round.busiest = std::max(round.busiest, time.busy_seconds());
    round.slowest = std::max({round.slowest, time.busy_seconds(), time.sending_seconds});
  }
  return round;
}

int steps_under_way(const JobPlan& plan, const Workload& work) {
  const auto rows = static_cast<int64_t>(work.sequences * (1 + work.prompt_tokens));
  return std::min(work.sequences, fill_of(plan).depth(static_cast<int>(plan.stages.size()), rows));
}

}  // namespace

StageTime time_stage(const JobPlan& plan, int stage, const StepLoad& load) {
  const Range ranks = plan.stages[stage].ranks;
  StageTime time;
  for (int rank = ranks.begin; rank < ranks.end; ++rank) {
    const StageTime own = time_rank(plan, plan.ranks[rank], load);
    if (own.busy_seconds() > time.busy_seconds()) time = own;
  }
  if (ranks.begin == plan.leader() && ranks.begin > 0)
    time.latency_seconds = network_among(plan, ranks).latency_seconds;
  for (const LinkPlan& link : plan.links) {
    if (link.ranks != ranks) continue;
    if (!link.is_stage_transfer) {
      add_gathers(plan, link, load, time);
      continue;
    }
    const LinkRates rates = link.kind == LinkKind::Network ? network_among(plan, ranks) : or_assumed({}, link.kind);
    time.sending_seconds = load.rows() * static_cast<double>(link.bytes_per_token) / rates.bytes_per_second;
    time.latency_seconds = rates.latency_seconds;
  }
  return time;
}

double seconds_per_weight(const JobPlan& plan, const RankPlan& rank, const StepLoad& load) {
  const double weight_bytes = plan.weight_bits() / 8.0;
  return gemm_seconds(plan, rank, weight_bytes, 1, plan.is_quantised() ? 1 : 0, load.rows());
}

PipelineFill fill_of(const JobPlan& plan) {
  const auto time_for = [&](int rows) { return time_round(plan, {1, rows - 1.0}); };
  constexpr double kLittleLoss = 1.25;
  int rows = kPageTokens;
  while (rows < plan.step_tokens && 2 * time_for(rows).busiest > kLittleLoss * time_for(2 * rows).busiest) rows *= 2;
  const int stages = static_cast<int>(plan.stages.size());
  if (stages == 1) return {rows};
  constexpr double kMargin = 1.1;  // For steps that differ.
  const RoundTime round = time_for(2 * rows);
  return {rows, std::clamp(static_cast<int>(std::ceil(kMargin * round.whole / round.slowest)), stages, 2 * stages)};
}

Workload typical_batch(const JobPlan& plan) {
  constexpr int kRequestTokens = 1024;
  const int tokens = std::min(kRequestTokens, plan.context);
  const int sequences = std::min(plan.max_sequences * static_cast<int>(plan.stages.size()), plan.kv_tokens / tokens);
  return {std::max(sequences, 1), tokens * 7 / 8, 3};
}

StepLoad step_of(const JobPlan& plan, const Workload& work) {
  const double decodes =
      std::min({static_cast<double>(work.sequences) / steps_under_way(plan, work),
                plan.step_tokens / (1 + work.prompt_tokens), static_cast<double>(plan.max_sequences)});
  return {decodes, decodes * work.prompt_tokens, work.context};
}

// A step's round through all stages takes at least as long as the steps under way need of the slowest stage or link.
double estimate_tokens_per_second(const JobPlan& plan, const Workload& work) {
  const StepLoad load = step_of(plan, work);
  const RoundTime round = time_round(plan, load);
  return load.decodes / std::max(round.whole / steps_under_way(plan, work), round.slowest);
}

bool gains_from_rates(const JobPlan& plan) {
  constexpr double kLeastStepSeconds = 2e-3;
  const RankPlan& first = plan.ranks.front();
  double bytes = 0;
  for (const RankPlan& rank : plan.ranks) bytes += static_cast<double>(rank.decode_bytes);
  const DeviceRates& usual = first.device.kind == DeviceKind::Cuda ? kAssumedGpu : kAssumedCpu;
  return ranks_on_device(plan, 0) < std::ssize(plan.ranks) && bytes >= kLeastStepSeconds * usual.bytes_per_second;
}

std::string describe_speed(double tokens_per_second) {
  const double speed = tokens_per_second;
  return fmt::format("about {:.{}f} tokens a second", speed, speed < 1 ? 2 : speed < 10 ? 1 : 0);
}

}  // namespace lockstep
