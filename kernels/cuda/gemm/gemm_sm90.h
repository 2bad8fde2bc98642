#pragma once

#include <cstdint>
#include <span>

#include <cuda.h>

#include "kernels/cuda/gemm/gemm.h"
#include "kernels/cuda/runtime/vendor_library.h"

namespace lockstep::cuda {

/// What one thread block multiplies. With a gate, half of its weight rows are the gate's.
struct TileShape {
  int rows;
  int weight_rows;
};

inline constexpr TileShape kTileShapes[] = {{128, 256}, {128, 224}, {128, 192}, {128, 128}, {128, 96}, {128, 64},
                                            {64, 256},  {64, 128},  {64, 64},   {64, 48},   {64, 32}};

/// A matrix that is copied in boxes of rows. A copy is very slow where it reaches past the last row, so the last box
/// has a description of its own.
struct BoxedMatrix {
  CUtensorMap whole_box;
  CUtensorMap last_box;
  int rows;
  int box_rows;
};

/// Thread blocks work in pairs, on neighbouring tiles, and each fetches half of the operand that they share.
struct TileWork {
  BoxedMatrix in;
  BoxedMatrix weight;
  BoxedMatrix gate;
  MatrixView out;
  Linear linear;
  KSplit segments;
  bool shares_weights;  ///< Otherwise the pair shares its input rows.
  int pairs_down;       ///< Along the rows.
  int pairs_across;     ///< Along the outputs.
  float* partial_sums;  ///< With several segments: [tile][segment], in the order of the threads' registers.
  int* arrivals;        ///< [tile][warp]; zero between kernels.

  LOCKSTEP_HOST_DEVICE int pairs() const { return pairs_down * pairs_across; }
  LOCKSTEP_HOST_DEVICE int weight_boxes() const { return shares_weights || linear.gate ? 2 : 1; }
};

void launch_tiles(Stream& stream, int shape_index, const TileWork& work);

/// The most warps that multiply a tile of quantised weights, each kTile weight rows. With a gate, half have the gate's.
inline constexpr int kQuantisedTileWarps = 8;

/// Here a pair of thread blocks always shares its input rows, and a block takes a tile's segments in turn.
struct QuantisedTileWork {
  BoxedMatrix in;
  MatrixView out;
  Linear linear;
  KSplit segments;
  int warps;  ///< One warp group, or two.
  int pairs_down;
  int pairs_across;
  float* partial_sums;  ///< A tile for each block.

  LOCKSTEP_HOST_DEVICE int pairs() const { return pairs_down * pairs_across; }
  LOCKSTEP_HOST_DEVICE int tile_outputs() const { return warps * kTile / (linear.gate ? 2 : 1); }
};

void launch_quantised_tiles(Stream& stream, int tile_rows, const QuantisedTileWork& work);

/// 16-bit GEMMs of many rows on Hopper, with the epilogue in the same kernel.
class Sm90Gemm {
 public:
  Sm90Gemm(Stream& stream, std::span<std::byte> scratch);

  /// Operations::linear. Returns false, leaving `out` alone, if the segments' sums would not fit the scratch.
  bool run(MatrixView out, MatrixView in, const Linear& linear);

  /// The same for quantised weights, for which the scratch is always enough.
  void run_quantised(MatrixView out, MatrixView in, const Linear& linear);

 private:
  BoxedMatrix cut_into_boxes(const MatrixView& matrix, int box_rows) const;
  CUtensorMap describe(const MatrixView& matrix, int box_rows) const;

  SharedLibrary library{{"libcuda.so.1"}, "NVIDIA's driver"};
  LOCKSTEP_IMPORT(cuTensorMapEncodeTiled);  // NOLINT(readability-identifier-naming): the library's own name
  Stream& stream_;
  std::span<std::byte> scratch_;
  DeviceMemory<int> arrivals_;
};

}  // namespace lockstep::cuda
