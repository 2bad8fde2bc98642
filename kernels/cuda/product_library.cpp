#include "kernels/cuda/product_library.h"

#include <cstdio>
#include <vector>

#include "engine/backend/footprint.h"
#include "engine/base/error.h"
#include "kernels/cuda/product.h"
#include "kernels/cuda/rows.h"
#include "kernels/cuda/vendor_library.h"

namespace lockstep::cuda {
namespace {

constexpr int kCandidates = 8;
constexpr int kManyRows = 128;
constexpr int kTimedRounds = 3;

void require(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw environment_error("cuBLASLt failed with status {}.", int{status});
}

template <typename Pointer>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, cublasStatus_t (*)(Pointer)>;

template <typename Pointer, typename Create, typename... Arguments>
Owned<Pointer> create(Create make, cublasStatus_t (*destroy)(Pointer), Arguments... arguments) {
  Pointer pointer = nullptr;
  require(make(&pointer, arguments...));
  return {pointer, destroy};
}

cudaDataType_t library_type(DType type) {
  if (type == DType::Float32) return CUDA_R_32F;
  return type == DType::BFloat16 ? CUDA_R_16BF : CUDA_R_16F;
}

std::pair<int, int> padded_shape(const MatrixView& weight) {
  return {round_up(weight.rows, kTile), round_up(weight.columns, kTile)};
}

}  // namespace

/// cuBLASLt is column-major, so it is asked for sumsᵀ = weight · inᵀ.
class LibraryProducts::Library {
 public:
  Library() {
    const cublasOperation_t transpose = CUBLAS_OP_T;
    require(cublasLtMatmulDescSetAttribute(product_.get(), CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof transpose));
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{footprint::kLibraryScratchBytes});
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE});
    for (const auto operand :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(operand, uint32_t{16});
    }
  }

  /// The likely fastest first.
  std::vector<cublasLtMatmulHeuristicResult_t> candidates(MatrixView sums, MatrixView in, MatrixView weight) const {
    const int length = Segments::of(weight.columns).length_of(0);
    const auto result = layout(sums, sums.rows, sums.columns);
    std::vector<cublasLtMatmulHeuristicResult_t> found(kCandidates);
    int count = 0;
    cublasLtMatmulAlgoGetHeuristic(handle_.get(), product_.get(), layout(weight, sums.columns, length).get(),
                                   layout(in, in.rows, length).get(), result.get(), result.get(), preference_.get(),
                                   kCandidates, found.data(), &count);
    found.resize(count);
    return found;
  }

  /// One call for each segment, added to the one before. False if the algorithm does not take these operands.
  bool multiply(const cublasLtMatmulAlgo_t& algorithm, MatrixView sums, MatrixView in, MatrixView weight,
                Stream& stream) const {
    const Segments segments = Segments::of(weight.columns);
    const auto result = layout(sums, sums.rows, sums.columns);
    for (int segment = 0; segment < segments.count; ++segment) {
      const int length = segments.length_of(segment);
      const int64_t offset = int64_t{segment} * segments.length * size_of(weight.type);
      const float alpha = 1;
      const float beta = segment == 0 ? 0 : 1;
      const cublasStatus_t status = cublasLtMatmul(
          handle_.get(), product_.get(), &alpha, weight.row(0) + offset, layout(weight, sums.columns, length).get(),
          in.row(0) + offset, layout(in, in.rows, length).get(), &beta, sums.data, result.get(), sums.data,
          result.get(), &algorithm, scratch_.get(), footprint::kLibraryScratchBytes, stream.for_other_work());
      if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
      require(status);
    }
    return true;
  }

 private:
  template <typename T>
  void prefer(cublasLtMatmulPreferenceAttributes_t attribute, T value) {
    require(cublasLtMatmulPreferenceSetAttribute(preference_.get(), attribute, &value, sizeof value));
  }

  Owned<cublasLtMatrixLayout_t> layout(const MatrixView& matrix, int rows, int columns) const {
    return create(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, library_type(matrix.type), columns, rows,
                  matrix.stride);
  }

  SharedLibrary library = load_vendor_library(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR), "cuBLASLt");
  // NOLINTBEGIN(readability-identifier-naming): the library's own names
  LOCKSTEP_IMPORT(cublasLtCreate);
  LOCKSTEP_IMPORT(cublasLtDestroy);
  LOCKSTEP_IMPORT(cublasLtMatmul);
  LOCKSTEP_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  LOCKSTEP_IMPORT(cublasLtMatmulDescCreate);
  LOCKSTEP_IMPORT(cublasLtMatmulDescDestroy);
  LOCKSTEP_IMPORT(cublasLtMatmulDescSetAttribute);
  LOCKSTEP_IMPORT(cublasLtMatmulPreferenceCreate);
  LOCKSTEP_IMPORT(cublasLtMatmulPreferenceDestroy);
  LOCKSTEP_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  LOCKSTEP_IMPORT(cublasLtMatrixLayoutCreate);
  LOCKSTEP_IMPORT(cublasLtMatrixLayoutDestroy);
  // NOLINTEND(readability-identifier-naming)

  Owned<cublasLtHandle_t> handle_ = create(cublasLtCreate, cublasLtDestroy);
  Owned<cublasLtMatmulDesc_t> product_ =
      create(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  Owned<cublasLtMatmulPreference_t> preference_ =
      create(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
  DeviceMemory<> scratch_ = allocate_device_bytes(footprint::kLibraryScratchBytes);
};

LibraryProducts::LibraryProducts(const WorkLimits& limits, Stream& stream) : stream_(stream) {
  if (limits.type == DType::Float32) return;
  sums_ = allocate_device<float>(footprint::product_scratch_bytes(limits) / int64_t{sizeof(float)});
  try {
    library_ = std::make_unique<Library>();
  } catch (const Error& error) {
    fmt::print(stderr, "{}\nAnswers are the same without it, but long prompts and large batches are slower.\n",
               error.what());
  }
}

LibraryProducts::~LibraryProducts() = default;

MatrixView LibraryProducts::sums_for(const MatrixView& weight, int rows, int index) const {
  const int outputs = round_up(weight.rows, kTile);
  return {sums_.get() + int64_t{index} * rows * outputs, DType::Float32, rows, outputs, outputs};
}

void LibraryProducts::prepare(const MatrixView& weight, int max_rows) {
  if (!library_ || weight.rows == 0 || max_rows <= kStreamedRows) return;
  Algorithms& algorithms = algorithms_[padded_shape(weight)];
  if (algorithms.lower_bound(max_rows) != algorithms.end()) return;

  const int64_t stride = round_up(weight.columns, kTile);
  const DeviceMemory<uint16_t> memory = allocate_device<uint16_t>(max_rows * stride);
  const MatrixView in{memory.get(), weight.type, max_rows, weight.columns, stride};
  fill_random(stream_, in, 1, 0, 0, 1);
  for (int rows = kStreamedRows; rows < max_rows;) {
    rows = std::min(2 * rows, max_rows);
    algorithms[rows] = find_exact_algorithm(in.first_rows(rows), weight);
  }
}

std::optional<cublasLtMatmulAlgo_t> LibraryProducts::find_exact_algorithm(const MatrixView& in,
                                                                          const MatrixView& weight) {
  const MatrixView sums = sums_for(weight, in.rows, 0);
  stream_product(stream_, sums, in, {.weight = weight});
  const uint64_t expected = digest_of(stream_, sums);
  const auto is_exact = [&](const cublasLtMatmulAlgo_t& algorithm) {
    check(cudaMemsetAsync(sums.data, 0xFF, sums.rows * sums.stride_bytes(), stream_.for_other_work()), "clear memory");
    return library_->multiply(algorithm, sums, in, weight, stream_) && digest_of(stream_, sums) == expected;
  };
  if (in.rows >= kManyRows) {
    for (const auto& candidate : library_->candidates(sums, in, weight)) {
      if (is_exact(candidate.algo)) return candidate.algo;
    }
    return std::nullopt;
  }

  // For few rows the library counts on split-K, and what it offers without can be several times slower than need be.
  // So its offers for more rows are tried as well, and all are timed.
  std::optional<cublasLtMatmulAlgo_t> fastest;
  double least_seconds =
      stream_.best_seconds(kTimedRounds, [&] { stream_product(stream_, sums, in, {.weight = weight}); });
  for (const int rows : {kManyRows, in.rows}) {
    for (const auto& candidate : library_->candidates(sums.first_rows(rows), in.first_rows(rows), weight)) {
      if (!is_exact(candidate.algo)) continue;
      const double seconds =
          stream_.best_seconds(kTimedRounds, [&] { library_->multiply(candidate.algo, sums, in, weight, stream_); });
      if (seconds < least_seconds) fastest = candidate.algo;
      least_seconds = std::min(least_seconds, seconds);
    }
  }
  return fastest;
}

bool LibraryProducts::project(MatrixView out, MatrixView in, const Linear& linear) {
  const auto shape = algorithms_.find(padded_shape(linear.weight));
  if (in.rows <= kStreamedRows || shape == algorithms_.end()) return false;
  const auto row_class = shape->second.lower_bound(in.rows);
  if (row_class == shape->second.end()) return false;
  const std::optional<cublasLtMatmulAlgo_t>& algorithm = row_class->second;

  const MatrixView sums = sums_for(linear.weight, in.rows, 0);
  const MatrixView gate_sums = sums_for(linear.weight, in.rows, 1);
  if (!algorithm || !library_->multiply(*algorithm, sums, in, linear.weight, stream_)) return false;
  if (linear.gate && !library_->multiply(*algorithm, gate_sums, in, linear.gate, stream_)) return false;
  finish_product(stream_, out, sums, gate_sums, linear);
  return true;
}

}  // namespace lockstep::cuda
