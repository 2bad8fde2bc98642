#include "tests/ui/simulated_job.h"

#include <algorithm>
#include <cmath>

#include "engine/base/units.h"

namespace lockstep::test {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;
constexpr int kLayersOfStage = 4;
constexpr int kSitesOfStage = 4 * kLayersOfStage;
constexpr int kRecordsInStatus = 32;
constexpr int64_t kSiteNanoseconds = 500'000;

}  // namespace

SimulatedJob::SimulatedJob(int hosts, int gpus_of_host)
    : plan_{.type = DType::BFloat16, .context = 8192, .kv_tokens = 32768, .estimated_tokens_per_second = 62},
      sites_(hosts * kSitesOfStage) {
  for (int host = 0; host < hosts; ++host) {
    plan_.stages.push_back({Range{host, host + 1}.scaled(gpus_of_host), Range{host, host + 1}.scaled(kLayersOfStage)});
    for (int gpu = 0; gpu < gpus_of_host; ++gpu) {
      plan_.ranks.push_back({.rank = (host * gpus_of_host) + gpu,
                             .host = fmt::format("gpu-{:02}", host + 1),
                             .device = {.kind = DeviceKind::Cuda,
                                        .index = gpu,
                                        .name = "NVIDIA GeForce RTX 4090",
                                        .total_bytes = 24564 * kMiB,
                                        .free_bytes = 23000 * kMiB,
                                        .host_free_bytes = 120000 * kMiB},
                             .stage = host,
                             .memory = {14000 * kMiB, 4000 * kMiB, 900 * kMiB, 1024 * kMiB, 23000 * kMiB}});
    }
  }
}

Record SimulatedJob::record(const RankPlan& rank, int64_t collective) const {
  const int site = static_cast<int>(collective % sites_);
  const int64_t end = (collective + 1) * kSiteNanoseconds + (rank.stage + 1) * int64_t{7'000'000'000};
  const int64_t early = (((rank.rank * 37) + (site * 11)) % 5) * kSiteNanoseconds / 14;
  return {.collective = collective,
          .step = collective / sites_,
          .site = {static_cast<SiteKind>(static_cast<int>(SiteKind::AttentionHeads) + (site % 4)), site / 4},
          .entered_ns = static_cast<uint64_t>(end - (kSiteNanoseconds / 8) - early),
          .left_ns = static_cast<uint64_t>(end)};
}

RankStatus SimulatedJob::status(const RankPlan& rank, double seconds) const {
  const auto now = static_cast<int64_t>(seconds * 1e9 / kSiteNanoseconds);
  const int64_t own = rank.memory.total_bytes();
  const int64_t others =
      (rank.device.index == 0 ? 1500 + static_cast<int64_t>(500 * std::sin(seconds / 9)) : 300) * kMiB;
  RankStatus status{.rank = rank.rank,
                    .process_id = 4100 + rank.rank,
                    .recorder = {.phase = RankPhase::Running,
                                 .heartbeat = static_cast<int64_t>(seconds * 20),
                                 .kv_tokens_used = static_cast<int64_t>(seconds * 400) % plan_.kv_tokens},
                    .memory = DeviceUsage{rank.device.total_bytes, own + others, own,
                                          80 + static_cast<int>(12 * std::sin(seconds + rank.rank))}};
  std::vector<Record>& records = status.recorder.records;
  records.reserve(kRecordsInStatus);
  for (int64_t step = now / sites_; step >= 0 && records.size() < kRecordsInStatus; --step) {
    const int64_t first = (step * sites_) + (int64_t{rank.stage} * kSitesOfStage);
    for (int64_t collective = std::min(now, first + kSitesOfStage - 1);
         collective >= first && records.size() < kRecordsInStatus; --collective) {
      records.push_back(record(rank, collective));
    }
  }
  std::ranges::reverse(records);
  if (!records.empty() && records.back().collective == now) records.back().left_ns = 0;
  if (!records.empty())
    status.unmoved_seconds = static_cast<double>((now - records.back().collective) * kSiteNanoseconds) / 1e9;
  return status;
}

Telemetry SimulatedJob::running(double seconds) const {
  Telemetry telemetry;
  telemetry.ranks.reserve(plan_.ranks.size());
  for (const RankPlan& rank : plan_.ranks) telemetry.ranks.push_back(status(rank, seconds));
  return telemetry;
}

std::pair<Telemetry, Verdict> SimulatedJob::stalled(double seconds, int rank, double waited) const {
  const RankPlan& suspect = plan_.ranks.at(rank);
  const int64_t step = static_cast<int64_t>(seconds * 1e9 / kSiteNanoseconds) / sites_;
  const int64_t collective = (step * sites_) + (int64_t{suspect.stage} * kSitesOfStage) + 7;
  Telemetry telemetry = running((static_cast<double>(collective) + 0.5) * kSiteNanoseconds / 1e9);
  Record& position = telemetry.ranks[rank].recorder.records.back();
  position.entered_ns = 0;
  Verdict verdict{
      .ranks = {rank},
      .step = step,
      .collective = collective,
      .site = position.site,
      .evidence = {"Its process is alive, and has used no processor time since.", "No other rank is behind it."},
      .advice = "Restart the job. If the same GPU stalls again, leave it out and check its driver log."};
  for (RankStatus& status : telemetry.ranks) {
    status.unmoved_seconds += waited;
    if (status.rank != rank) verdict.waiting.push_back(status.rank);
  }
  verdict.message =
      fmt::format("Rank {} ({}, {}) has not entered all-gather {} (step {}, {}). Ranks {} have waited {:.0f} s.", rank,
                  suspect.host, label(suspect.device), format_count(collective), step, describe(position.site),
                  format_ranges(verdict.waiting), waited);
  return {telemetry, verdict};
}

}  // namespace lockstep::test
