#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/inference/backend/backend.h"
#include "kernels/cpu/operations.h"
#include "kernels/cpu/thread_pool.h"

namespace lockstep::cpu {

/// Collectives over the rank's links. A gather sends each slot straight to every other rank of the stage, which takes
/// one hop.
class CpuCommunicator final : public Communicator {
 public:
  CpuCommunicator(const BackendSetup& setup, Recorder& recorder, const Kernels& kernels, ThreadPool& pool,
                  CpuOperations& operations)
      : setup_(setup), recorder_(recorder), kernels_(kernels), pool_(pool), operations_(operations) {}

  void join(Links& links) { links_ = &links; }

  /// `batch` must outlive the step.
  void begin_step(const Batch& batch);

  MatrixView gather(const Gather& slices, Site site, MatrixView whole) override;
  MatrixView gather_to_first(const Gather& slices, Site site, MatrixView whole) override;
  void gather_and_add(const Gather& update, Site site, const Residual& residual) override;
  void gather_and_select(const Gather& candidates, Site site, std::span<const Range> vocabularies,
                         MatrixView hidden) override;
  void send(MatrixView hidden, Site site, void* staging) override;
  void receive(MatrixView hidden, Site site, void* staging) override;

 private:
  /// One rank's part of a collective.
  struct Slot {
    MatrixView rows;  ///< Only the live ones.
    Range columns;    ///< In the whole tensor.
    int sender = 0;   ///< A rank of the job.
  };

  /// Takes over a row of slot `index`, from any thread. Returns whether it is part of the completed activation.
  using Unpack = std::function<bool(const Slot& slot, int index, int row)>;

  MatrixView complete(const Gather& slices, Site site, MatrixView whole, CollectiveKind kind);
  void exchange(const Gather& gather, Site site, const Unpack& unpack, CollectiveKind kind = CollectiveKind::AllGather);
  Slot transfer_slot(MatrixView hidden, void* staging, int sender) const;
  std::optional<DrillFault> begin_collective(Site site);
  void write_trailers(const Slot& slot);
  CheckKind check_trailer(const Slot& slot, int row, uint64_t digest) const;
  void conclude(std::span<const Slot> slots, const Unpack& unpack);

  const BackendSetup& setup_;
  Recorder& recorder_;
  const Kernels& kernels_;
  ThreadPool& pool_;
  CpuOperations& operations_;
  Links* links_ = nullptr;  ///< From join() on.

  const Batch* batch_ = nullptr;
  int record_ = 0;  ///< The step's collective in progress.
  bool faulted_ = false;
};

}  // namespace lockstep::cpu
