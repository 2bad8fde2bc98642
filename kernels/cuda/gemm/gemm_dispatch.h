#pragma once

#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <utility>

#include "engine/inference/backend/backend.h"
#include "kernels/cuda/gemm/gemm_cublaslt.h"
#include "kernels/cuda/gemm/gemm_sm90.h"

namespace lockstep::cuda {

/// Chooses the kernel for each matrix GEMM. Whichever it chooses gives the same bits.
class GemmDispatcher {
 public:
  /// `scratch` has footprint::shared_scratch_bytes(), and keeps nothing from one GEMM to the next.
  GemmDispatcher(const WorkLimits& limits, Stream& stream, std::span<std::byte> scratch);

  void prepare(const Linear& linear, int max_rows);
  void run(MatrixView out, MatrixView in, const Linear& linear);

  /// The GPU has them, and they were seen to give the bits of single warps.
  bool uses_wgmma() const { return tiles_.has_value(); }

  /// DeviceSpeed::gemm_seconds.
  double measure_library();

 private:
  struct LayerShape {
    MatrixView weight;
    int count = 0;
  };

  /// Outputs, inputs, whether there is a gate, and the code.
  using QuantisedShape = std::tuple<int, int, bool, Code>;

  static QuantisedShape shape_of(const Linear& linear);
  bool tiles_are_exact();
  void prepare_library(CublasLtGemm& library, const Linear& linear, int max_rows);
  void run_band(MatrixView out, MatrixView in, const Linear& linear);
  void run_dequantised(MatrixView out, MatrixView in, const Linear& linear);
  void run_unquantised(MatrixView out, MatrixView in, const Linear& linear);

  /// Dequantises the weights to the job's type, as many outputs at a time as there is room for.
  template <typename Use>
  void for_each_dequantised(const Linear& linear, Use use);

  WorkLimits limits_;
  Stream& stream_;
  std::span<std::byte> scratch_;
  DeviceMemory<std::byte> dequantised_;
  std::optional<Sm90Gemm> tiles_;
  std::optional<CublasLtGemm> library_;                     ///< Only without `tiles_`.
  std::map<std::pair<int, int>, LayerShape> layer_shapes_;  ///< For measure_library().
  std::map<QuantisedShape, int> most_fused_rows_;           ///< More go to `library_`.
};

}  // namespace lockstep::cuda
