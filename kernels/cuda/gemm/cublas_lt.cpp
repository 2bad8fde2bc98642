#include "kernels/cuda/gemm/cublas_lt.h"

#include <array>

#include "engine/base/error.h"
#include "kernels/cuda/runtime/vendor_library.h"

namespace lockstep::cuda {
namespace {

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

}  // namespace

struct CublasLt::Handles {
  template <typename T>
  void prefer(cublasLtMatmulPreferenceAttributes_t attribute, T value) const {
    require(cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value));
  }

  /// cuBLASLt is column-major, so it is asked for outᵀ = weight · inᵀ.
  struct Layouts {
    Owned<cublasLtMatrixLayout_t> weight;
    Owned<cublasLtMatrixLayout_t> in;
    Owned<cublasLtMatrixLayout_t> out;
  };

  Layouts layouts(const Operands& operands) const {
    const auto layout = [&](const MatrixView& matrix, int rows, int columns) {
      return create(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, library_type(matrix.type), columns, rows,
                    matrix.stride);
    };
    const auto& [out, in, weight, inputs] = operands;
    return {layout(weight, out.columns, inputs.size()), layout(in, in.rows, inputs.size()),
            layout(out, out.rows, out.columns)};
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

  Owned<cublasLtHandle_t> handle = create(cublasLtCreate, cublasLtDestroy);
  Owned<cublasLtMatmulDesc_t> product =
      create(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  Owned<cublasLtMatmulPreference_t> preference =
      create(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
};

CublasLt::CublasLt(std::span<std::byte> workspace, Splitting splitting)
    : workspace_(workspace), handles_(std::make_unique<Handles>()) {
  const cublasOperation_t transpose = CUBLAS_OP_T;
  require(handles_->cublasLtMatmulDescSetAttribute(handles_->product.get(), CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                                   sizeof transpose));
  handles_->prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace.size()});
  if (splitting == Splitting::Allowed) return;
  handles_->prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE});
  for (const auto operand : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                             CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    handles_->prefer(operand, uint32_t{16});
  }
}

CublasLt::~CublasLt() = default;

std::vector<cublasLtMatmulAlgo_t> CublasLt::candidates(const Operands& operands) const {
  constexpr int kCandidates = 8;
  const auto [weight, in, out] = handles_->layouts(operands);
  std::array<cublasLtMatmulHeuristicResult_t, kCandidates> found{};
  int count = 0;
  handles_->cublasLtMatmulAlgoGetHeuristic(handles_->handle.get(), handles_->product.get(), weight.get(), in.get(),
                                           out.get(), out.get(), handles_->preference.get(), kCandidates, found.data(),
                                           &count);
  std::vector<cublasLtMatmulAlgo_t> algorithms;
  for (int index = 0; index < count; ++index) {
    if (found[index].state == CUBLAS_STATUS_SUCCESS) algorithms.push_back(found[index].algo);
  }
  return algorithms;
}

bool CublasLt::multiply(const cublasLtMatmulAlgo_t& algorithm, const Operands& operands, Stream& stream) const {
  const auto [weight, in, out] = handles_->layouts(operands);
  const int64_t offset = int64_t{operands.inputs.begin} * size_of(operands.weight.type);
  const float alpha = 1;
  const float beta = offset == 0 ? 0 : 1;
  const cublasStatus_t status = handles_->cublasLtMatmul(
      handles_->handle.get(), handles_->product.get(), &alpha, operands.weight.row(0) + offset, weight.get(),
      operands.in.row(0) + offset, in.get(), &beta, operands.out.data, out.get(), operands.out.data, out.get(),
      &algorithm, workspace_.data(), workspace_.size(), stream.for_other_work());
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return false;
  require(status);
  return true;
}

}  // namespace lockstep::cuda
