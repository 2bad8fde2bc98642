#pragma once

#include <array>
#include <optional>
#include <vector>

#include "engine/inference/backend/operations.h"
#include "kernels/cpu/attention/attention.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/moe/experts.h"
#include "kernels/cpu/thread_pool.h"

namespace lockstep::cpu {

/// Cuts each operation into tasks for the vector routines. A call returns when its work is done.
class CpuOperations final : public Operations {
 public:
  CpuOperations(const Kernels& kernels, ThreadPool& pool)
      : kernels_(kernels),
        pool_(pool),
        gemm_(kernels, pool),
        attention_(kernels, pool),
        experts_(kernels, pool, gemm_) {}

  /// `batch` must outlive the step.
  void begin_step(const Batch& batch);
  void end_step() const;

  void embed(MatrixView out, const Weight& table, Range vocabulary, float scale) override;
  void add_positions(MatrixView hidden, MatrixView table) override;
  void normalize(MatrixView out, MatrixView hidden, const Norm& norm) override;
  void add_update(MatrixView update, const Residual& residual) override;
  void copy(MatrixView out, MatrixView in) override;
  void select_last_rows(MatrixView out, MatrixView in) override;
  void linear(MatrixView out, MatrixView in, const Linear& linear) override;
  void finish_linear(MatrixView out, const LinearTerms& value, const LinearTerms& gate, Activation activation) override;
  void attention(MatrixView out, MatrixView qkv, const Attention& attention) override;
  void apply_gate(MatrixView values, MatrixView gate) override;
  void delta_net(MatrixView out, MatrixView in, const DeltaNet& layer) override;
  void route(MatrixView logits, const Routing& routing) override;
  void expert_linear(MatrixView out, MatrixView in, const ExpertLinear& layer, const Routing& routing) override;
  void combine_experts(MatrixView out, MatrixView pairs, const Routing& routing) override;
  void soft_cap(MatrixView logits, float cap) override;
  void reduce_logits(MatrixView logits) override;
  void fetch(int slot, void* target, const void* source, int64_t bytes) override;
  void await_fetch(int slot) override;

  /// add_update() for an update that lies in slices, side by side.
  void add_slices(std::span<const MatrixView> slices, const Residual& residual);

  /// From the latest reduce_logits().
  const std::vector<LogitSummary>& logit_summaries() const { return summaries_; }

 private:
  struct Fetch {
    void* target;
    const void* source;
    int64_t bytes;
  };

  const Kernels& kernels_;
  ThreadPool& pool_;
  GemmDispatcher gemm_;
  PagedAttention attention_;
  ExpertRunner experts_;
  const Batch* batch_ = nullptr;
  std::vector<LogitSummary> summaries_;
  std::array<std::optional<Fetch>, kFetchSlots> fetches_;
};

}  // namespace lockstep::cpu
