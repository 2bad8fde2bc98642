#pragma once

#include <vector>

#include "engine/inference/backend/backend.h"
#include "kernels/cuda/comm/exchange.h"
#include "kernels/cuda/gemm/gemm_dispatch.h"
#include "kernels/cuda/runtime/fetcher.h"

namespace lockstep::cuda {

/// Chooses the kernel for each operation. Whichever it chooses gives the same bits.
class CudaOperations final : public Operations {
 public:
  CudaOperations(const WorkLimits& limits, Stream& stream, const StepState& step, const RecorderView& recorder_view,
                 GemmDispatcher& products);

  std::vector<LogitSummary> logit_summaries() const;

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
  void fetch(int slot, void* target, const void* source, int64_t bytes) override {
    fetcher_.fetch(slot, target, source, bytes);
  }
  void await_fetch(int slot) override { fetcher_.await(slot); }

 private:
  Stream& stream_;
  const StepState& step_;
  RecorderView recorder_view_;
  GemmDispatcher& gemm_;
  Fetcher fetcher_{stream_};
  int max_kv_splits_;
  DeviceMemory<> kv_split_results_;
  DeviceMemory<int> kv_split_arrivals_;
  DeviceMemory<> prefix_results_;
  bool routing_is_settled_ = false;  ///< See ExpertCall.
  int parts_per_row_;
  HostMemory<LogitPart> logit_parts_;
};

}  // namespace lockstep::cuda
