#include "engine/diagnosis/verdicts/limits.h"

#include <algorithm>

namespace lockstep {
namespace {

/// A tenth or less of what the slowest devices in use achieve.
struct Floor {
  double operations_per_second;
  double bytes_per_second;
};
constexpr Floor kGpuFloor{1e12, 50e9};
constexpr Floor kCpuFloor{2e8, 2e8};
constexpr double kOffloadBytesPerSecond = 5e8;

constexpr double kQueriesPerKey = 8;
constexpr double kReportSeconds = 0.25;

}  // namespace

DiagnosisLimits::DiagnosisLimits(std::optional<double> given) {
  if (!given) return;
  adapts = false;
  stall = transport = file = *given;
  for (double* limit : {&heartbeat, &unreachable, &checking, &setup, &busy, &loading, &joining})
    *limit = std::max(*limit, *given);
}

double DiagnosisLimits::fresh() const { return std::clamp(stall / 2, kReportSeconds, 1.0); }

double fetch_seconds(int64_t bytes) { return static_cast<double>(bytes) / kOffloadBytesPerSecond; }

double layer_fetch_seconds(const RankPlan& rank) {
  return rank.offloaded_layers > 0 ? 2 * fetch_seconds(rank.memory.host_bytes / rank.offloaded_layers) : 0;
}

double work_seconds(const JobPlan& plan, const RankPlan& rank, const RecorderSnapshot& recorder, Site next) {
  const Range range = plan.stages.at(rank.stage).layers;
  const double layers = std::max(1.0, static_cast<double>(range.end) - range.begin);
  const double element_bytes = plan.weight_bits() / 8.0;

  // At most a layer lies between two collectives. The head may be most of the weights, but gets few rows.
  const bool head = next.kind == SiteKind::Logits;
  const double bytes = static_cast<double>(rank.decode_bytes) / (head ? 1 : layers);
  const auto rows =
      static_cast<double>(head ? std::min<int64_t>(recorder.step_tokens, plan.max_sequences) : recorder.step_tokens);
  double operations = 2 * rows * bytes / element_bytes;
  if (next.reads_cache() && plan.kv_tokens > 0) {
    const int key_bytes = plan.engine.fp8_cache ? 1 : size_of(plan.type);
    const double key_elements = static_cast<double>(rank.memory.kv_bytes) / plan.kv_tokens / layers / key_bytes;
    operations += 2 * kQueriesPerKey * key_elements * static_cast<double>(recorder.step_pairs);
  }
  const Floor floor = rank.device.kind == DeviceKind::Cuda ? kGpuFloor : kCpuFloor;
  // Each token computes with the experts that it chooses, but together they may read all.
  const double read_bytes =
      head ? bytes : static_cast<double>(rank.weights_read(std::max<int64_t>(recorder.step_tokens, 1))) / layers;
  return operations / floor.operations_per_second + read_bytes / floor.bytes_per_second + layer_fetch_seconds(rank);
}

}  // namespace lockstep
