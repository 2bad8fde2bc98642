#include "kernels/cuda/gemm/gemm_dispatch.h"

#include <algorithm>
#include <cstdio>

#include "engine/base/error.h"
#include "engine/inference/backend/footprint.h"
#include "engine/os/log.h"
#include "kernels/cuda/gemm/cublas_lt.h"
#include "kernels/cuda/quantised/dequantise.h"
#include "kernels/cuda/rows.h"

namespace lockstep::cuda {

GemmDispatcher::GemmDispatcher(const WorkLimits& limits, Stream& stream, std::span<std::byte> scratch)
    : limits_(limits),
      stream_(stream),
      scratch_(scratch),
      dequantised_(allocate_device<std::byte>(footprint::dequantised_bytes(limits))) {
  if (limits.type == DType::Float32) return;
  if (stream.has_warp_groups()) tiles_.emplace(stream, scratch);
  if (tiles_ && tiles_are_exact()) return;
  tiles_.reset();
  try {
    library_.emplace(stream, scratch);
  } catch (const Error& error) {
    log_warning(error.what());
    log_warning("Answers are the same without it, but long prompts and large batches are slower.");
  }
}

// NVIDIA does not promise that WGMMA rounds as a warp's MMA does.
bool GemmDispatcher::tiles_are_exact() {
  constexpr int kSize = 128;
  constexpr int kInputs = 4096;
  const RandomMatrix in(stream_, limits_.type, kSize, kInputs);
  const RandomMatrix weight(stream_, limits_.type, kSize, kInputs, 2);
  const RandomMatrix streamed(stream_, DType::Float32, kSize, kSize, 3);
  const RandomMatrix tiled(stream_, DType::Float32, kSize, kSize, 4);
  gemm_skinny(stream_, streamed.view, in.view, {.weight = {weight.view}});
  if (tiles_.value().run(tiled.view, in.view, {.weight = {weight.view}}) &&
      digest_of(stream_, tiled.view) == digest_of(stream_, streamed.view)) {
    return true;
  }
  log_warning("This GPU's warp-group products give other bits, and are not used.");
  return false;
}

template <typename Use>
void GemmDispatcher::for_each_dequantised(const Linear& linear, Use use) {
  const int64_t stride = round_up(linear.weight.inputs(), kQuantChunk);
  const int64_t room = footprint::dequantised_bytes(limits_) / size_of(limits_.type) / (linear.gate ? 2 : 1);
  const int most = static_cast<int>(room / stride / kTile * kTile);
  const int each = round_up(ceil_div(linear.weight.outputs(), ceil_div(linear.weight.outputs(), most)), kTile);
  for (int first = 0; first < linear.weight.outputs(); first += each) {
    const Range outputs{first, std::min(first + each, linear.weight.outputs())};
    const auto dequantised = [&](Weight weight, int first_row) {
      if (!weight) return weight;
      const MatrixView room_for_both{dequantised_.get(), limits_.type, 2 * each, weight.inputs(), stride};
      const MatrixView wide = room_for_both.sub_rows({first_row, first_row + outputs.size()});
      weight.values = weight.values.sub_rows(outputs);
      dequantise(stream_, wide, weight);
      return Weight{wide, weight.scales.sub_columns(outputs)};
    };
    use(outputs, Linear{.weight = dequantised(linear.weight, 0),
                        .bias = linear.bias.sub_columns(outputs),
                        .gate = dequantised(linear.gate, each),
                        .gate_bias = linear.gate_bias.sub_columns(outputs),
                        .activation = linear.activation});
  }
}

GemmDispatcher::QuantisedShape GemmDispatcher::shape_of(const Linear& linear) {
  return {linear.weight.outputs(), linear.weight.inputs(), static_cast<bool>(linear.gate),
          linear.weight.quantisation.code};
}

// Where cuBLASLt gains more than dequantising for it costs depends on the card's ratio of arithmetic to memory speed.
void GemmDispatcher::prepare_library(CublasLtGemm& library, const Linear& linear, int max_rows) {
  constexpr int kFewestRows = 128;
  constexpr int kMostRows = 1024;
  constexpr int kRounds = 2;
  if (max_rows < kFewestRows) return;
  const auto [entry, is_new] = most_fused_rows_.try_emplace(shape_of(linear), kMostRows);
  if (!is_new) return;
  for_each_dequantised(linear,
                       [&](Range /*outputs*/, const Linear& part) { library.prepare(part.weight.values, max_rows); });

  const int timed_rows = std::min(max_rows, kMostRows);
  const RandomMatrix in(stream_, limits_.type, timed_rows, linear.weight.inputs());
  const RandomMatrix out(stream_, limits_.type, timed_rows, linear.weight.outputs());
  for (int rows = kFewestRows; rows <= timed_rows; rows *= 2) {
    const MatrixView some_out = out.view.first_rows(rows);
    const MatrixView some_in = in.view.first_rows(rows);
    if (stream_.best_seconds(kRounds, [&] { run_dequantised(some_out, some_in, linear); }) <
        stream_.best_seconds(kRounds, [&] { gemm_quantised(stream_, some_out, some_in, linear); })) {
      entry->second = rows * 3 / 4;
      return;
    }
  }
}

void GemmDispatcher::prepare(const Linear& linear, int max_rows) {
  if (linear.weight.outputs() == 0 || limits_.type == DType::Float32) return;
  const int band_rows = std::min(max_rows, footprint::kGemmBandRows);
  if (linear.weight.quantisation) {
    if (library_) prepare_library(*library_, linear, band_rows);
    return;
  }
  if (max_rows == limits_.rows) {
    LayerShape& shape = layer_shapes_[{linear.weight.outputs(), linear.weight.inputs()}];
    shape = {linear.weight.values, shape.count + (linear.gate ? 2 : 1)};
  }
  if (library_) library_->prepare(linear.weight.values, band_rows);
}

void GemmDispatcher::run(MatrixView out, MatrixView in, const Linear& linear) {
  if (linear.weight.outputs() == 0) return;
  if (out.rows <= footprint::kGemmBandRows) return run_band(out, in, linear);
  const int each = round_up(ceil_div(out.rows, ceil_div(out.rows, footprint::kGemmBandRows)), 2 * kGemmTileRows);
  for (int first = 0; first < out.rows; first += each) {
    const Range band{first, std::min(first + each, out.rows)};
    run_band(out.sub_rows(band), in.sub_rows(band), linear);
  }
}

void GemmDispatcher::run_band(MatrixView out, MatrixView in, const Linear& linear) {
  if (!linear.weight.quantisation) {
    run_unquantised(out, in, linear);
    return;
  }
  const auto timed = most_fused_rows_.find(shape_of(linear));
  if (in.type == DType::Float32 || (timed != most_fused_rows_.end() && in.rows > timed->second)) {
    run_dequantised(out, in, linear);
  } else if (tiles_ && in.rows > kSkinnyRows) {
    tiles_->run_quantised(out, in, linear);
  } else {
    gemm_quantised(stream_, out, in, linear);
  }
}

void GemmDispatcher::run_dequantised(MatrixView out, MatrixView in, const Linear& linear) {
  for_each_dequantised(linear,
                       [&](Range outputs, const Linear& part) { run_unquantised(out.sub_columns(outputs), in, part); });
}

void GemmDispatcher::run_unquantised(MatrixView out, MatrixView in, const Linear& linear) {
  if (in.type == DType::Float32) return gemm_float32(stream_, out, in, linear);
  if (tiles_ && in.rows > kAlwaysStreamedRows && tiles_->run(out, in, linear)) return;
  if (library_ && in.rows > kSkinnyRows && library_->run(out, in, linear)) return;
  gemm_skinny(stream_, out, in, linear);
}

double GemmDispatcher::measure_library() {
  constexpr int kRounds = 5;
  const std::span<std::byte> workspace = scratch_.first(footprint::kLibraryScratchBytes);
  std::optional<CublasLt> library;
  try {
    library.emplace(workspace, CublasLt::Splitting::Allowed);
  } catch (const Error&) {
    return 0;
  }
  const int rows = std::min(limits_.rows, footprint::kGemmBandRows);
  double total = 0;
  for (const auto& [key, shape] : layer_shapes_) {
    const int outputs = round_up(shape.weight.rows, kTile);
    const RandomMatrix in(stream_, limits_.type, rows, shape.weight.columns);
    const CublasLt::Operands operands{{workspace.data() + workspace.size(), limits_.type, rows, outputs, outputs},
                                      in.view,
                                      shape.weight,
                                      {0, round_up(shape.weight.columns, kTile)}};
    double least = 0;
    for (const cublasLtMatmulAlgo_t& algorithm : library->candidates(operands)) {
      bool done = true;
      const double seconds =
          stream_.best_seconds(kRounds, [&] { done = library->multiply(algorithm, operands, stream_); });
      if (done && (least == 0 || seconds < least)) least = seconds;
    }
    total += shape.count * least;
  }
  return total * limits_.rows / rows;
}

}  // namespace lockstep::cuda
