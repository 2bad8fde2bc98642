#pragma once

#include "kernels/cuda/primitives/tensor_core.cuh"
#include "kernels/cuda/quantised/operands.cuh"

/// How a warp brings a chunk of inputs of kTile weight rows into shared memory, and from there into operands A.
namespace lockstep::cuda {

/// Where the rows lie in a weight.
struct TileSource {
  const std::byte* start;
  int row_bytes;
  int inputs;  ///< Padded to kTile.
};

/// A row of 16-bit inputs in shared memory. The padding puts the same unit of eight rows in eight banks.
__host__ __device__ constexpr int padded_row_bytes(int inputs) { return 2 * inputs + kCopyUnitBytes; }

template <DType kJobType, int kChunkInputs>
struct PlainTiles {
  static constexpr DType kType = kJobType;
  static constexpr int kInputs = kChunkInputs;

  __host__ __device__ static int bytes(const PackedLayout& /*layout*/) { return kTile * padded_row_bytes(kInputs); }

  __device__ static void copy(uint32_t target, const TileSource& source, const PackedLayout& /*layout*/, int chunk) {
    constexpr int kUnits = 2 * kInputs / kCopyUnitBytes;
    const int first_row = threadIdx.x % kWarp / kUnits;
    const int unit = threadIdx.x % kUnits;
    const int input = chunk * kInputs + unit * kCopyUnitBytes / 2;
    const bool exists = input < source.inputs;
    const std::byte* own = source.start + first_row * source.row_bytes + (exists ? 2 * input : 0);
    target += first_row * padded_row_bytes(kInputs) + unit * kCopyUnitBytes;
#pragma unroll
    for (int row = 0; row < kTile; row += kWarp / kUnits) {
      copy_unit_or_zeros(target + row * padded_row_bytes(kInputs), own + row * source.row_bytes, exists);
    }
  }

  __device__ static void read(const std::byte* tile, const PackedLayout& /*layout*/, int /*chunk*/,
                              uint4 (&operands)[kInputs / kTile]) {
    const int lane = threadIdx.x % kWarp;
    const uint32_t own =
        shared_address(tile) + lane % kTile * padded_row_bytes(kInputs) + lane / kTile * kCopyUnitBytes;
#pragma unroll
    for (int step = 0; step < kInputs / kTile; ++step) operands[step] = load_a(own + 2 * step * kTile);
  }
};

/// A chunk with two-level scales also needs the factors that end the other chunk of its superblock. It lies where it
/// would in a copy of both.
template <typename Operands>
struct PackedTiles {
  static constexpr DType kType = Operands::kType;
  static constexpr int kInputs = kQuantChunk;
  static constexpr int kChunks = Operands::kHasSuperblocks ? 2 : 1;

  __host__ __device__ static int bytes(const PackedLayout& layout) { return kChunks * layout.chunk.bytes; }

  __device__ static void copy(uint32_t target, const TileSource& source, const PackedLayout& layout, int chunk) {
    const int bytes = layout.chunk.bytes;
    const int lane_offset = threadIdx.x % kWarp * kCopyUnitBytes;
    const std::byte* first = source.start + chunk / kChunks * kChunks * bytes + lane_offset;
    target += lane_offset;
    const int own = chunk % kChunks * bytes;
#pragma unroll
    for (int offset = 0; offset < Operands::kMostBytes; offset += kWarp * kCopyUnitBytes) {
      if (offset + lane_offset < bytes) copy_unit(target + own + offset, first + own + offset);
    }
    if (const int factors = bytes - own + layout.chunk.superblock;
        kChunks == 2 && layout.chunk.superblock + lane_offset < bytes) {
      copy_unit(target + factors, first + factors);
    }
  }

  __device__ static void read(const std::byte* tile, const PackedLayout& layout, int chunk,
                              uint4 (&operands)[kChunkSteps]) {
    Operands(layout, tile, chunk % kChunks).for_each_step([&](int step, const uint4& a) { operands[step] = a; });
  }
};

}  // namespace lockstep::cuda
