#include "kernels/cuda/gemm/gemm_dispatch.h"

#include <algorithm>
#include <cstdio>

#include "engine/base/error.h"
#include "engine/inference/backend/footprint.h"
#include "engine/os/log.h"
#include "kernels/cuda/gemm/cublas_lt.h"
#include "kernels/cuda/rows.h"

namespace lockstep::cuda {
namespace {

/// Up to here, several passes over 8-bit weights cost less than dequantising them.
constexpr int kStreamedInt8Rows = 4 * kSkinnyRows;

MatrixView sub_columns(MatrixView matrix, Range columns) {
  if (!matrix) return matrix;
  matrix.data = matrix.row(0) + int64_t{columns.begin} * size_of(matrix.type);
  matrix.columns = columns.size();
  return matrix;
}

}  // namespace

GemmDispatcher::GemmDispatcher(const WorkLimits& limits, Stream& stream, std::span<std::byte> scratch)
    : limits_(limits),
      stream_(stream),
      scratch_(scratch),
      dequantised_(allocate_device<uint16_t>(footprint::dequantised_bytes(limits) / 2)) {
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
  const int64_t stride = round_up(linear.weight.inputs(), kTile);
  const int64_t room = footprint::dequantised_bytes(limits_) / 2 / (linear.gate ? 2 : 1);
  const int most = static_cast<int>(room / stride / kTile * kTile);
  const int each = round_up(ceil_div(linear.weight.outputs(), ceil_div(linear.weight.outputs(), most)), kTile);
  for (int first = 0; first < linear.weight.outputs(); first += each) {
    const Range outputs{first, std::min(first + each, linear.weight.outputs())};
    const auto dequantised = [&](const Weight& weight, uint16_t* target) {
      if (!weight) return weight;
      const MatrixView wide{target, limits_.type, outputs.size(), weight.inputs(), stride};
      dequantise(stream_, wide, weight.values.sub_rows(outputs));
      return Weight{wide, sub_columns(weight.scales, outputs)};
    };
    use(outputs, Linear{.weight = dequantised(linear.weight, dequantised_.get()),
                        .bias = sub_columns(linear.bias, outputs),
                        .gate = dequantised(linear.gate, dequantised_.get() + each * stride),
                        .gate_bias = sub_columns(linear.gate_bias, outputs),
                        .activation = linear.activation});
  }
}

void GemmDispatcher::prepare(const Linear& linear, int max_rows) {
  if (linear.weight.outputs() == 0 || limits_.type == DType::Float32) return;
  if (linear.weight.format().is_quantised()) {
    if (!library_ || max_rows <= kStreamedInt8Rows) return;
    if (!dequantised_shapes_.emplace(linear.weight.outputs(), linear.weight.inputs(), static_cast<bool>(linear.gate))
             .second)
      return;
    for_each_dequantised(
        linear, [&](Range /*outputs*/, const Linear& part) { library_->prepare(part.weight.values, max_rows); });
    return;
  }
  if (max_rows == limits_.rows) {
    LayerShape& shape = layer_shapes_[{linear.weight.outputs(), linear.weight.inputs()}];
    shape = {linear.weight.values, shape.count + (linear.gate ? 2 : 1)};
  }
  if (library_) library_->prepare(linear.weight.values, max_rows);
}

void GemmDispatcher::run(MatrixView out, MatrixView in, const Linear& linear) {
  if (linear.weight.outputs() == 0) return;
  if (in.type == DType::Float32) {
    gemm_float32(stream_, out, in, linear);
  } else if (!linear.weight.format().is_quantised()) {
    gemm_16_bits(out, in, linear);
  } else if (in.rows <= kStreamedInt8Rows || (!tiles_ && !library_)) {
    gemm_skinny(stream_, out, in, linear);
  } else {
    for_each_dequantised(linear,
                         [&](Range outputs, const Linear& part) { gemm_16_bits(sub_columns(out, outputs), in, part); });
  }
}

void GemmDispatcher::gemm_16_bits(MatrixView out, MatrixView in, const Linear& linear) {
  if (tiles_ && in.rows > kSkinnyRows / 2 && tiles_->run(out, in, linear)) return;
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
  double total = 0;
  for (const auto& [key, shape] : layer_shapes_) {
    const int outputs = round_up(shape.weight.rows, kTile);
    const RandomMatrix in(stream_, limits_.type, limits_.rows, shape.weight.columns);
    const CublasLt::Operands operands{
        {workspace.data() + workspace.size(), limits_.type, limits_.rows, outputs, outputs},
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
  return total;
}

}  // namespace lockstep::cuda
