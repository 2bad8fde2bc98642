#include "engine/cluster/agent/gather_rank.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <thread>
#include <vector>

#include "engine/base/hash.h"
#include "engine/cluster/protocol/messages.h"
#include "engine/inference/backend/peer_lost.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/os/log.h"

namespace lockstep {
namespace {

// NCCL sends small and large messages in different ways: here 2 KiB and 1 MiB from each rank.
constexpr int kSliceColumns = 512;
constexpr int kMostRows = 512;
constexpr int kRounds = 3;
constexpr Site kSite = Site::end_of_layer(0);

float value_at(int64_t step, int row, int column) {
  return static_cast<float>(mix64((step * kMostRows + row) << 32 | column) >> 40);
}

GatherLayout layout_for(int tp_size) {
  GatherLayout layout;
  for (int tp_rank = 0; tp_rank < tp_size; ++tp_rank) {
    layout.slices.push_back({tp_rank * kSliceColumns, (tp_rank + 1) * kSliceColumns});
  }
  return layout;
}

class Gatherer {
 public:
  Gatherer(Backend& backend, Recorder& recorder, const Topology& topology)
      : backend_(backend),
        recorder_(recorder),
        topology_(topology),
        layout_(layout_for(topology.peers().size())),
        slots_(backend.allocate(layout_.bytes(kMostRows))),
        whole_(backend.allocate(int64_t{kMostRows} * layout_.columns() * size_of(layout_.type))) {}

  double best_seconds(int rows) {
    double best = std::numeric_limits<double>::max();
    for (int round = 0; round < kRounds; ++round, ++step_) best = std::min(best, gather(rows));
    return best;
  }

  int64_t received_bytes(int rows) const { return (layout_.ranks() - 1) * layout_.slot_bytes(rows); }

 private:
  double gather(int rows) {
    const Gather slices{&layout_, slots_, rows, topology_.tp_rank()};
    fill(slices.own_slot());
    const Batch batch{.step = step_,
                      .chunks = {{0, std::vector<TokenId>(rows), std::vector<int32_t>(kMostRows / kPageTokens)}}};
    const Record record{.collective = step_, .step = step_, .bytes = layout_.slot_bytes(rows), .site = kSite};
    recorder_.announce({&record, 1});

    MatrixView whole{whole_, layout_.type, rows, layout_.columns(), layout_.columns()};
    const auto start = std::chrono::steady_clock::now();
    backend_.run(batch, [&](Operations& /*ops*/, Communicator& comm) { whole = comm.gather(slices, kSite, whole); });
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    check(whole);
    return time.count();
  }

  void fill(MatrixView slot) {
    std::vector<float> values(slot.rows * slot.stride);
    for (int row = 0; row < slot.rows; ++row) {
      for (int column = 0; column < kSliceColumns; ++column) {
        values[row * slot.stride + column] = value_at(step_, row, topology_.tp_rank() * kSliceColumns + column);
      }
    }
    backend_.upload(slot.data, values.data(), slot.rows * slot.stride_bytes());
  }

  void check(MatrixView whole) {
    std::vector<float> values(whole.rows * whole.stride);
    backend_.download(values.data(), whole.data, whole.rows * whole.stride_bytes());
    for (int row = 0; row < whole.rows; ++row) {
      for (int column = 0; column < whole.columns; ++column) {
        if (values[row * whole.stride + column] == value_at(step_, row, column)) continue;
        throw environment_error("It received wrong data from rank {}.",
                                topology_.peers().begin + column / kSliceColumns);
      }
    }
  }

  Backend& backend_;
  Recorder& recorder_;
  const Topology& topology_;
  GatherLayout layout_;
  void* slots_;
  void* whole_;
  int64_t step_ = 0;
};

}  // namespace

void run_gather_rank(const RankSpec& spec, const RankParts& parts, Recorder& recorder, RankLink& link) {
  const BackendSetup setup{.topology = spec.plan.topology(spec.rank),
                           .device = spec.plan.ranks.at(spec.rank).device,
                           .limits = {.rows = kMostRows,
                                      .sequences = 1,
                                      .context = kMostRows,
                                      .query_heads = 1,
                                      .head_size = 64,
                                      .vocabulary = kTile,
                                      .gemm_elements = int64_t{kMostRows} * kTile},
                           .shares_device = ranks_on_device(spec.plan, spec.rank) > 1,
                           .address = spec.address};
  const std::unique_ptr<Backend> backend = parts.make_backend(setup, recorder);
  Gatherer gatherer(*backend, recorder, setup.topology);
  try {
    recorder.set_phase(RankPhase::Joining);
    backend->join(link);
    recorder.set_phase(RankPhase::Running);
    const double small_seconds = gatherer.best_seconds(1);
    const double speed = static_cast<double>(gatherer.received_bytes(kMostRows)) / gatherer.best_seconds(kMostRows);
    link.publish(fmt::format("{}{}", kTrialKey, spec.rank), fmt::format("{} {}", small_seconds, speed));
  } catch (const PeerLost& lost) {
    recorder.set_phase(RankPhase::Halted);
    log_error(fmt::format("Halted: {}", lost.what()));
  }
  while (!link.closed()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
}

}  // namespace lockstep
