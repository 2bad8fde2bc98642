#pragma once

#include <functional>
#include <optional>
#include <thread>

#include "engine/inference/backend/backend.h"
#include "kernels/cuda/comm/exchange.h"
#include "kernels/cuda/comm/nccl_links.h"
#include "kernels/cuda/comm/stage_transfers.h"

namespace lockstep::cuda {

/// What the host does on either side of a recorded step's graph, at every replay. Either may be empty.
struct HostWork {
  std::function<void()> before;
  std::function<void()> after;
};

/// Queues each collective as a kernel that writes trailers, an NCCL call, and a kernel that unpacks.
class CudaCommunicator final : public Communicator {
 public:
  CudaCommunicator(const BackendSetup& setup, Recorder& recorder, Stream& stream, const StepView& step);

  void join(Rendezvous& rendezvous, Links& links);
  void leave() { nccl_.reset(); }
  void check_health() const;

  /// Says whether the drill acts in this step, which then makes other calls than the rest.
  bool begin_step(int64_t step);

  /// While a step is being captured, what a graph cannot hold is left in `work`. Null ends that.
  void defer_to(HostWork* work) { deferred_ = work; }

  /// Queues what a step does after its last collective.
  void end_step();

  /// Once the device has done the step.
  void conclude_step();

  const RecorderView& recorder_view() const { return recorder_view_; }

  MatrixView gather(const Gather& slices, Site site, MatrixView whole) override;
  MatrixView gather_to_first(const Gather& slices, Site site, MatrixView whole) override;
  void gather_and_add(const Gather& update, Site site, const Residual& residual) override;
  void gather_and_select(const Gather& candidates, Site site, std::span<const Range> vocabularies,
                         MatrixView hidden) override;
  void send(MatrixView hidden, Site site, void* staging) override;
  void receive(MatrixView hidden, Site site, void* staging) override;

 private:
  Slots slots_of(const Gather& gather, Site site, std::span<const Range> bounds);
  Slots transfer_slots(MatrixView hidden, Site site, void* staging, int sender);
  std::optional<DrillFault> fault_at(Site site) const;
  MatrixView complete(const Gather& slices, Site site, MatrixView whole, CollectiveKind kind);
  void exchange(const Slots& slots, Site site, CollectiveKind kind = CollectiveKind::AllGather);
  void on_host(std::function<void()> HostWork::* when, std::function<void()> work);
  void drill_before(Site site, const Slots& slots, std::byte* own_element);
  void drill_after(Site site, const Slots& slots, std::byte* received_element);
  void finish(Unpacking unpacking);

  Topology topology_;
  std::optional<Drill> drill_;
  bool records_;
  bool shares_device_;
  std::string gather_key_;
  Recorder& recorder_;
  Stream& stream_;
  Handle<Record*, cudaHostUnregister> ring_;
  DeviceMemory<DigestAccumulator> accumulators_ = allocate_device<DigestAccumulator>(kRecorderCapacity / 2);
  DeviceMemory<uint32_t> faulted_ = allocate_device<uint32_t>(1);
  HostMemory<int> drill_reached_ = allocate_host<int>(1);
  RecorderView recorder_view_{};
  std::optional<NcclLinks> nccl_;            ///< Once it has joined a stage of several ranks.
  std::optional<StageTransfers> transfers_;  ///< Once it has joined as the first rank of a stage.
  std::jthread crash_watch_;

  bool drilled_ = false;
  int collectives_ = 0;  ///< So far in this step.
  Slots passed_;
  HostWork* deferred_ = nullptr;
};

}  // namespace lockstep::cuda
