// The grouped GEMM of experts. Weights are operand A, each warp with rows of its own, and eight pairs are an operand B.
// An output is one chain of tensor-core steps over all inputs, so neither the tile nor the shape of the block changes a
// bit.

#include <algorithm>

#include "kernels/cuda/moe/expert_block.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kMaxWarps = 4;
constexpr int kMaxStages = 8;

/// Two operands B, which one load brings.
constexpr int kBandRows = Tiling::kFewRows;

/// What a warp multiplies.
template <int kWeightTiles, int kRows>
struct WarpShape {
  static constexpr int kTiles = kWeightTiles;
  static constexpr int kBands = kRows / kBandRows;
  using Sums = float[kBands][kTiles][8];
};

/// Few rows are bound by reading the weights, which many short warps do best. Many are bound by shared memory, so a
/// warp uses each operand B twice.
using FewRows = WarpShape<1, Tiling::kFewRows>;
using ManyRows = WarpShape<2, Tiling::kManyRows>;

struct Work : ExpertWork {
  PackedLayout layout;
  int stages;
  int stage_bytes;  ///< A chunk of each tile of weights, and then of each row.
};

/// The block copies a chunk of these rows of the input.
template <int kInputs>
__device__ void copy_rows(uint32_t target, const Work& work, const int* input_rows, int rows, int chunk) {
  constexpr int kUnits = 2 * kInputs / kCopyUnitBytes;
  const int unit = threadIdx.x % kUnits;
  const int input = chunk * kInputs + unit * kCopyUnitBytes / 2;
  const bool exists = input < work.inputs;
  const uint16_t* source = static_cast<const uint16_t*>(work.call.in.data) + (exists ? input : 0);
  for (int row = threadIdx.x / kUnits; row < rows; row += blockDim.x / kUnits) {
    copy_unit_or_zeros(target + row * padded_row_bytes(kInputs) + unit * kCopyUnitBytes,
                       source + input_rows[row] * work.call.in.stride, exists);
  }
}

/// `own_row` is where this lane points for the first band's operands.
template <typename Tiles, typename Shape>
__device__ void multiply(typename Shape::Sums& sums, const uint4 (&weights)[Shape::kTiles][Tiles::kInputs / kTile],
                         uint32_t own_row, int rows) {
  constexpr int kSteps = Tiles::kInputs / kTile;
#pragma unroll
  for (int band = 0; band < Shape::kBands; ++band) {
    if (band > 0 && band * kBandRows >= rows) break;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const uint4 b = load_a(own_row + band * kBandRows * padded_row_bytes(Tiles::kInputs) + 2 * step * kTile);
#pragma unroll
      for (int tile = 0; tile < Shape::kTiles; ++tile) {
        multiply_add<Tiles::kType>(sums[band][tile], weights[tile][step], b.x, b.y);
        multiply_add<Tiles::kType>(sums[band][tile] + 4, weights[tile][step], b.z, b.w);
      }
    }
  }
}

/// Leaves them as [row][weight row].
template <typename Shape>
__device__ void spread_sums(const Work& work, const typename Shape::Sums& sums, int rows, float* results) {
  const int lane = threadIdx.x % kWarp;
  results += lane % 4 * 2 * work.sum_stride() + threadIdx.x / kWarp * Shape::kTiles * kTile + lane / 4;
#pragma unroll
  for (int band = 0; band < Shape::kBands; ++band) {
    if (band * kBandRows >= rows) break;
#pragma unroll
    for (int i = 0; i < 8 * Shape::kTiles; ++i) {
      const int row = band * kBandRows + i / 4 % 2 * 8 + i % 2;
      results[row * work.sum_stride() + i / 8 * kTile + i / 2 % 2 * 8] = sums[band][i / 8][i % 8];
    }
  }
}

template <typename Tiles, typename Shape>
__global__ void __launch_bounds__(kMaxWarps* kWarp) expert_kernel(const __grid_constant__ Work work) {
  constexpr int kInputs = Tiles::kInputs;
  extern __shared__ __align__(16) std::byte stages[];
  __shared__ TileRows<Shape::kBands * kBandRows> lists;
  const ExpertTile tile = begin_tile(work);
  if (tile.rows == 0) return;

  const int lane = threadIdx.x % kWarp;
  const int tile_bytes = Tiles::bytes(work.layout);
  const int own_tiles = threadIdx.x / kWarp * Shape::kTiles * tile_bytes;
  const int chunks = ceil_div(work.inputs, kInputs);
  TileSource sources[Shape::kTiles];
#pragma unroll
  for (int i = 0; i < Shape::kTiles; ++i)
    sources[i] = find_weights(work, tile.expert, threadIdx.x / kWarp * Shape::kTiles + i);
  const auto stage_at = [&](int slot) { return shared_address(stages) + slot * work.stage_bytes; };
  const auto fetch_weights = [&](int chunk, int slot) {
#pragma unroll
    for (int i = 0; i < Shape::kTiles; ++i) {
      if (chunk < chunks) Tiles::copy(stage_at(slot) + own_tiles + i * tile_bytes, sources[i], work.layout, chunk);
    }
  };
  const auto fetch_rows = [&](int chunk, int slot) {
    if (chunk < chunks)
      copy_rows<kInputs>(stage_at(slot) + work.tiles * tile_bytes, work, lists.inputs, tile.rows, chunk);
    close_copy_group();
  };

  const int ahead = work.stages - 1;
#pragma unroll 1
  for (int chunk = 0; chunk < ahead; ++chunk) fetch_weights(chunk, chunk);
  lists.read(work, tile);
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int chunk = 0; chunk < ahead; ++chunk) fetch_rows(chunk, chunk);

  // A stage has room for whole bands, unless the step has fewer rows than one.
  const int band_row = min(lane / 16 * 8 + lane % 8, tile.rows - 1);
  const int own_row = work.tiles * tile_bytes + band_row * padded_row_bytes(kInputs) + lane / 8 % 2 * kCopyUnitBytes;
  typename Shape::Sums sums = {};
#pragma unroll 1
  for (int chunk = 0, slot = 0, free_slot = ahead; chunk < chunks; ++chunk) {
    wait_for_copies<kMaxStages - 2>(ahead - 1);
    __syncthreads();
    fetch_weights(chunk + ahead, free_slot);
    fetch_rows(chunk + ahead, free_slot);
    uint4 weights[Shape::kTiles][kInputs / kTile];
#pragma unroll
    for (int i = 0; i < Shape::kTiles; ++i) {
      Tiles::read(stages + slot * work.stage_bytes + own_tiles + i * tile_bytes, work.layout, chunk, weights[i]);
    }
    multiply<Tiles, Shape>(sums, weights, stage_at(slot) + own_row, tile.rows);
    free_slot = slot;
    slot = slot == ahead ? 0 : slot + 1;
  }

  __syncthreads();
  spread_sums<Shape>(work, sums, tile.rows, reinterpret_cast<float*>(stages));
  __syncthreads();
  finish_rows(work, tile, lists.pairs, reinterpret_cast<const float*>(stages));
}

template <typename Tiles, typename Shape>
void launch(Stream& stream, const ExpertCall& call, const Tiling& tiling) {
  constexpr int kReservedBytes = 3072;  // for each block, by the driver and for its lists of rows
  constexpr bool kIsFew = Shape::kBands == 1;
  const Weight& weight = call.layer.stack.weight;
  Work work{ExpertWork::of(call), weight.quantisation ? PackedLayout::of(weight) : PackedLayout{}};
  const int rows = kIsFew ? std::min(call.rows(), tiling.tile_rows) : tiling.tile_rows;
  constexpr int kBlocksPerMultiprocessor = kIsFew ? 4 : 2;
  const int room = static_cast<int>(stream.shared_bytes_per_multiprocessor());
  int warps = call.rows() == 1 ? kMaxWarps / 2 : kMaxWarps;
  const auto size_stages = [&] {
    work.tiles = warps * Shape::kTiles;
    work.stage_bytes = work.tiles * Tiles::bytes(work.layout) + rows * padded_row_bytes(Tiles::kInputs);
  };
  for (size_stages(); 2 * work.stage_bytes > room - kReservedBytes; size_stages()) warps /= 2;
  work.stages = std::clamp((room / kBlocksPerMultiprocessor - kReservedBytes) / work.stage_bytes, 2,
                           std::min(kMaxStages, ceil_div(work.inputs, Tiles::kInputs) + 1));
  const size_t bytes =
      std::max<size_t>(work.stages * work.stage_bytes, sizeof(float) * tiling.tile_rows * work.sum_stride());
  stream.launch(expert_kernel<Tiles, Shape>,
                {dim3(ceil_div(call.layer.outputs, work.outputs()), tiling.most_tiles), warps * kWarp, bytes}, work);
}

template <typename FewTiles, typename ManyTiles = FewTiles>
void launch_for_rows(Stream& stream, const ExpertCall& call) {
  const Tiling tiling = Tiling::of(stream, call.routing, call.rows());
  (tiling.tile_rows == Tiling::kFewRows ? launch<FewTiles, FewRows> : launch<ManyTiles, ManyRows>)(stream, call,
                                                                                                   tiling);
}

template <DType kType>
void launch_plain(Stream& stream, const ExpertCall& call) {
  launch_for_rows<PlainTiles<kType, 128>, PlainTiles<kType, 64>>(stream, call);
}

}  // namespace

void expert_gemm(Stream& stream, const ExpertCall& call) {
  const Weight& weight = call.layer.stack.weight;
  if (weight.quantisation) {
    with_operands(weight, [&]<typename Operands>(Operands*) { launch_for_rows<PackedTiles<Operands>>(stream, call); });
  } else if (call.uses_wgmma && Tiling::of(stream, call.routing, call.rows()).tile_rows > Tiling::kFewRows) {
    expert_gemm_sm90(stream, call);
  } else {
    (call.in.type == DType::BFloat16 ? launch_plain<DType::BFloat16> : launch_plain<DType::Float16>)(stream, call);
  }
}

}  // namespace lockstep::cuda
