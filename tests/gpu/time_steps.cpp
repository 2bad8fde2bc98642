// Times steps that no job can run on one GPU, or not at will: one rank's share of a large model, and a step that
// verifies drafts. It prints one line of JSON.

#include <algorithm>
#include <chrono>
#include <numeric>

#include <fmt/core.h>

#include "engine/inference/model/decoder.h"
#include "engine/inference/planner/planner.h"
#include "engine/inference/planner/rank_shard.h"
#include "tests/support/device.h"
#include "tests/support/model_shapes.h"

namespace lockstep {
namespace {

constexpr int kPosition = 256;

/// The rank with the most weights to read, on GPUs of 24 GB. It trailers and unpacks, but exchanges nothing.
class LoneRank {
 public:
  LoneRank(const char* config_json, const std::vector<int>& gpus_of_hosts) {
    std::vector<Placement> placements;
    for (size_t host = 0; host < gpus_of_hosts.size(); ++host) {
      for (int gpu = 0; gpu < gpus_of_hosts[host]; ++gpu) {
        constexpr int64_t kBytes = 24'000'000'000;
        const DeviceInfo device{DeviceKind::Cuda, gpu, "", std::to_string(placements.size()), kBytes, kBytes};
        placements.push_back({std::to_string(host), device});
      }
    }
    const JobPlan plan = make_plan({config_json}, placements, {.stages = static_cast<int>(gpus_of_hosts.size())});
    const RankPlan& rank = *std::ranges::max_element(plan.ranks, {}, &RankPlan::decode_bytes);
    decode_bytes_ = rank.decode_bytes;
    stages_ = static_cast<int>(plan.stages.size());
    const ModelConfig config = parse_model_config(config_json);
    const ShardLayout layout = layout_of(config, plan, rank.rank);
    backend_ =
        test::make_test_backend({.topology = plan.topology(rank.rank), .limits = layout.work_limits()}, recorder_);
    const Weights weights(layout, nullptr, *backend_, [](int64_t) {});
    decoder_ = std::make_unique<Decoder>(layout, weights, *backend_);
  }

  double roofline_seconds() {
    return static_cast<double>(decode_bytes_) / backend_->measure_speed().copy_bytes_per_second;
  }

  /// The median time of a step of one sequence.
  double step_seconds(int drafts) {
    std::vector<int32_t> pages(kPosition / kPageTokens + 1);
    std::iota(pages.begin(), pages.end(), 0);
    Batch batch{.bucket = bucket_for(1 + drafts, 64), .chained = drafts > 0};
    for (int row = 0; row <= drafts; ++row) batch.chunks.push_back({kPosition + row, {row}, pages});
    std::vector<double> times;
    for (; batch.step < 101; ++batch.step) {
      const auto start = std::chrono::steady_clock::now();
      recorder_.announce(decoder_->collectives(batch, stages_));
      backend_->run(batch, [&](Operations& ops, Communicator& comm) { decoder_->forward(batch, ops, comm); });
      times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

 private:
  Recorder recorder_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Decoder> decoder_;
  int64_t decode_bytes_ = 0;
  int stages_ = 1;
};

}  // namespace
}  // namespace lockstep

int main() {
  using namespace lockstep;
  LoneRank shard(test::kLlama70B, {6, 4});
  LoneRank whole(test::kLlama8B, {1});
  fmt::print(R"({{"share_seconds": {}, "share_floor_seconds": {}, "plain_seconds": {}, "four_drafts_seconds": {}}})"
             "\n",
             shard.step_seconds(0), shard.roofline_seconds(), whole.step_seconds(0), whole.step_seconds(4));
}
