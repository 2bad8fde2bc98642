#include "kernels/cuda/gemm/gemm_cublaslt.h"

#include <algorithm>

#include "engine/inference/backend/footprint.h"
#include "kernels/cuda/gemm/gemm.h"
#include "kernels/cuda/rows.h"

namespace lockstep::cuda {
namespace {

constexpr int kManyRows = 128;
constexpr int kTimedRounds = 3;

std::pair<int, int> padded_shape(const MatrixView& weight) {
  return {round_up(weight.rows, kTile), round_up(weight.columns, kTile)};
}

Range inputs_of(const MatrixView& weight, int segment) {
  const KSplit segments = KSplit::of(weight.columns);
  return Range{0, segments.length_of(segment)}.shifted(segment * segments.length);
}

}  // namespace

CublasLtGemm::CublasLtGemm(Stream& stream, std::span<std::byte> scratch)
    : stream_(stream),
      library_(scratch.first(footprint::kLibraryScratchBytes), CublasLt::Splitting::Forbidden),
      sums_(reinterpret_cast<float*>(scratch.data() + footprint::kLibraryScratchBytes)) {}

bool CublasLtGemm::multiply(const cublasLtMatmulAlgo_t& algorithm, MatrixView sums, MatrixView in, MatrixView weight) {
  for (int segment = 0; segment < KSplit::of(weight.columns).count; ++segment) {
    if (!library_.multiply(algorithm, {sums, in, weight, inputs_of(weight, segment)}, stream_)) return false;
  }
  return true;
}

MatrixView CublasLtGemm::sums_for(const MatrixView& weight, int rows, int index) const {
  const int outputs = round_up(weight.rows, kTile);
  return {sums_ + int64_t{index} * rows * outputs, DType::Float32, rows, outputs, outputs};
}

void CublasLtGemm::prepare(const MatrixView& weight, int max_rows) {
  if (max_rows <= kSkinnyRows) return;
  Algorithms& algorithms = algorithms_[padded_shape(weight)];
  if (algorithms.lower_bound(max_rows) != algorithms.end()) return;

  const RandomMatrix in(stream_, weight.type, max_rows, weight.columns);
  for (int rows = kSkinnyRows; rows < max_rows;) {
    rows = std::min(2 * rows, max_rows);
    algorithms[rows] = find_exact_algorithm(in.view.first_rows(rows), weight);
  }
}

std::optional<cublasLtMatmulAlgo_t> CublasLtGemm::find_exact_algorithm(const MatrixView& in, const MatrixView& weight) {
  const MatrixView sums = sums_for(weight, in.rows, 0);
  gemm_skinny(stream_, sums, in, {.weight = {weight}});
  const uint64_t expected = digest_of(stream_, sums);
  const auto is_exact = [&](const cublasLtMatmulAlgo_t& algorithm) {
    check(cudaMemsetAsync(sums.data, 0xFF, sums.rows * sums.stride_bytes(), stream_.for_other_work()), "clear memory");
    return multiply(algorithm, sums, in, weight) && digest_of(stream_, sums) == expected;
  };
  if (in.rows >= kManyRows) {
    for (const auto& candidate : library_.candidates({sums, in, weight, inputs_of(weight, 0)})) {
      if (is_exact(candidate)) return candidate;
    }
    return std::nullopt;
  }

  // For few rows the library counts on split-K, and what it offers without can be several times slower than need be.
  // So its offers for more rows are tried as well, and all are timed.
  std::optional<cublasLtMatmulAlgo_t> fastest;
  double least_seconds =
      stream_.best_seconds(kTimedRounds, [&] { gemm_skinny(stream_, sums, in, {.weight = {weight}}); });
  for (const int rows : {kManyRows, in.rows}) {
    for (const auto& candidate :
         library_.candidates({sums.first_rows(rows), in.first_rows(rows), weight, inputs_of(weight, 0)})) {
      if (!is_exact(candidate)) continue;
      const double seconds = stream_.best_seconds(kTimedRounds, [&] { multiply(candidate, sums, in, weight); });
      if (seconds < least_seconds) fastest = candidate;
      least_seconds = std::min(least_seconds, seconds);
    }
  }
  return fastest;
}

bool CublasLtGemm::run(MatrixView out, MatrixView in, const Linear& linear) {
  const auto shape = algorithms_.find(padded_shape(linear.weight.values));
  if (shape == algorithms_.end()) return false;
  const auto row_class = shape->second.lower_bound(in.rows);
  if (row_class == shape->second.end()) return false;
  const std::optional<cublasLtMatmulAlgo_t>& algorithm = row_class->second;

  const MatrixView sums = sums_for(linear.weight.values, in.rows, 0);
  const MatrixView gate_sums = sums_for(linear.weight.values, in.rows, 1);
  if (!algorithm || !multiply(*algorithm, sums, in, linear.weight.values)) return false;
  if (linear.gate && !multiply(*algorithm, gate_sums, in, linear.gate.values)) return false;
  gemm_epilogue(stream_, out, sums, gate_sums, linear);
  return true;
}

}  // namespace lockstep::cuda
