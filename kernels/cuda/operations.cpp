#include "kernels/cuda/operations.h"

#include <utility>

#include "engine/inference/backend/footprint.h"
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/gemm/finish_linear.h"
#include "kernels/cuda/moe/experts.h"
#include "kernels/cuda/recurrent/delta_net.h"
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
      prefix_results_(allocate_device_bytes(footprint::prefix_result_bytes(limits))),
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

void CudaOperations::add_update(MatrixView update, const Residual& residual) {
  const Slots whole{.data = update.row(0),
                    .type = update.type,
                    .row_bytes = update.stride_bytes(),
                    .rows = update.rows,
                    .columns = update.columns,
                    .recorded = false,
                    .bounds = {0, update.columns}};
  unpack(stream_, recorder_view_, adding(whole, residual));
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
  AttentionCall call{step_.view(), out, qkv, attention, static_cast<float*>(prefix_results_.get())};
  if (attention.has_window_pages) call.step.pages = call.step.window_pages;
  prepare_heads(stream_, call);
  if (!attention.only_reads_cache) store_in_cache(stream_, call, step_.page_run_slots());
  if (out.type == DType::Float32) return attention_float32(stream_, call);
  const int tiles = attention.window == 0 ? step_.tiles() : step_.chunk_tiles();
  (gemm_.uses_wgmma() ? attention_prefill_sm90 : attention_prefill)(stream_, call, tiles);
  attention_decode(stream_, call, step_.decode_slots(),
                   {static_cast<float*>(kv_split_results_.get()), kv_split_arrivals_.get(), max_kv_splits_},
                   step_.stores_decode_rows() || attention.only_reads_cache);
}

void CudaOperations::apply_gate(MatrixView values, MatrixView gate) { cuda::apply_gate(stream_, values, gate); }

void CudaOperations::delta_net(MatrixView out, MatrixView in, const DeltaNet& layer) {
  if (!layer.value_heads.empty()) cuda::delta_net(stream_, {step_.view(), out, in, layer}, step_.run_slots());
}

void CudaOperations::route(MatrixView logits, const Routing& routing) {
  cuda::route(stream_, step_.view(), logits, routing);
  routing_is_settled_ = false;
}

void CudaOperations::expert_linear(MatrixView out, MatrixView in, const ExpertLinear& layer, const Routing& routing) {
  if (layer.outputs == 0) return;
  const ExpertCall call{out, in, layer, routing, std::exchange(routing_is_settled_, true), gemm_.uses_wgmma()};
  (in.type == DType::Float32 ? expert_gemm_float32 : expert_gemm)(stream_, call);
}

void CudaOperations::combine_experts(MatrixView out, MatrixView pairs, const Routing& routing) {
  cuda::combine_experts(stream_, step_.view(), out, pairs, routing);
}

void CudaOperations::soft_cap(MatrixView logits, float cap) { cuda::soft_cap(stream_, logits, cap); }

void CudaOperations::reduce_logits(MatrixView logits) {
  parts_per_row_ = ceil_div(logits.columns, kLogitPartColumns);
  cuda::reduce_logits(stream_, step_.view(), logits, logit_parts_.get());
}

std::vector<LogitSummary> CudaOperations::logit_summaries() const {
  std::vector<LogitSummary> summaries(step_.logit_rows());
  const size_t count = parts_per_row_;
  for (size_t row = 0; row < summaries.size(); ++row)
    summaries[row] = merge_parts({logit_parts_.get() + row * count, count});
  return summaries;
}

}  // namespace lockstep::cuda
