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
  CudaOperations(const WorkLimits& limits, Stream& stream, const StepState& step, const Books& books,
                 Products& products);

  std::vector<LogitSummary> logit_summaries() const;

  void embed(MatrixView out, MatrixView table, Range vocabulary) override;
  void add_positions(MatrixView hidden, MatrixView table) override;
  void normalize(MatrixView out, MatrixView hidden, const Norm& norm) override;
  void copy(MatrixView out, MatrixView in) override;
  void select_last_rows(MatrixView out, MatrixView in) override;
  void project(MatrixView out, MatrixView in, const Linear& linear) override;
  void attend(MatrixView out, MatrixView qkv, const Attention& attention) override;
  void summarize(MatrixView logits) override;
  void fetch(int slot, void* target, const void* source, int64_t bytes) override {
    fetcher_.fetch(slot, target, source, bytes);
  }
  void await_fetch(int slot) override { fetcher_.await(slot); }

 private:
  Stream& stream_;
  const StepState& step_;
  Books books_;
  Products& products_;
  Fetcher fetcher_{stream_};
  int max_spans_;
  DeviceMemory<> span_results_;
  DeviceMemory<int> span_arrivals_;
  int parts_per_row_;
  HostMemory<LogitPart> logit_parts_;
};

}  // namespace lockstep::cuda
