#include "kernels/cuda/operations.h"

#include "engine/inference/backend/footprint.h"
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/gemm/finish_linear.h"
#include "kernels/cuda/rows.h"

namespace lockstep::cuda {

CudaOperations::CudaOperations(const WorkLimits& limits, Stream& stream, const StepState& step,
                               const RecorderView& recorder_view, GemmDispatcher& products)
    : stream_(stream),
      step_(step),
      recorder_view_(recorder_view),
      gemm_(products),
      max_kv_splits_(ceil_div(limits.context, footprint::kKvSplitTokens)),
      kv_split_results_(allocate_device_bytes(footprint::kv_split_scratch_bytes(limits))),
      kv_split_arrivals_(allocate_device<int>(int64_t{limits.sequences} * limits.query_heads)),
      parts_per_row_(ceil_div(limits.vocabulary, kLogitPartColumns)),
      logit_parts_(allocate_host<LogitPart>(int64_t{limits.sequences} * parts_per_row_)) {}

void CudaOperations::embed(MatrixView out, const Weight& table, Range vocabulary, float scale) {
  cuda::embed(stream_, step_.view(), out, table, vocabulary, scale);
}

void CudaOperations::add_positions(MatrixView hidden, MatrixView table) {
  cuda::add_positions(stream_, step_.view(), hidden, table);
}

void CudaOperations::normalize(MatrixView out, MatrixView hidden, const Norm& norm) {
  unpack(stream_, recorder_view_, {.combine = Combine::Keep, .target = hidden, .norm = norm, .normed = out});
}

void CudaOperations::copy(MatrixView out, MatrixView in) { copy_rows(stream_, out, in); }

void CudaOperations::select_last_rows(MatrixView out, MatrixView in) {
  cuda::select_last_rows(stream_, step_.view(), out, in);
}

void CudaOperations::linear(MatrixView out, MatrixView in, const Linear& linear) { gemm_.run(out, in, linear); }

void CudaOperations::finish_linear(MatrixView out, const LinearTerms& value, const LinearTerms& gate,
                                   Activation activation) {
  cuda::finish_linear(stream_, out, value, gate, activation);
}

void CudaOperations::attention(MatrixView out, MatrixView qkv, const Attention& attention) {
  if (attention.query_heads.empty()) return;
  const AttentionCall call{step_.view(), out, qkv, attention};
  if (attention.query_norm.weight) normalize_heads(stream_, call);
  if (out.type == DType::Float32) {
    store_in_cache(stream_, call);
    attention_float32(stream_, call);
    return;
  }
  const bool stores_first = step_.tiles() > 0 || step_.chained();
  if (stores_first) store_in_cache(stream_, call);
  (gemm_.uses_wgmma() ? attention_prefill_sm90 : attention_prefill)(stream_, call, step_.tiles());
  attention_decode(stream_, call, step_.decode_slots(),
                   {static_cast<float*>(kv_split_results_.get()), kv_split_arrivals_.get(), max_kv_splits_},
                   stores_first);
}

void CudaOperations::reduce_logits(MatrixView logits) {
  parts_per_row_ = ceil_div(logits.columns, kLogitPartColumns);
  cuda::reduce_logits(stream_, step_.view(), logits, logit_parts_.get());
}

std::vector<LogitSummary> CudaOperations::logit_summaries() const {
  std::vector<LogitSummary> summaries(step_.chunks());
  const size_t count = parts_per_row_;
  for (size_t row = 0; row < summaries.size(); ++row)
    summaries[row] = merge_parts({logit_parts_.get() + row * count, count});
  return summaries;
}

}  // namespace lockstep::cuda
