// The grouped GEMM of experts. A thread block takes one tile of an expert's pairs through some of its weight rows.
// Weights are operand A, each warp with rows of its own, and eight pairs are an operand B. An output is one chain of
// tensor-core steps over all inputs, so neither the tile nor the shape of the block changes a bit.

#include <algorithm>

#include "kernels/cuda/gemm/gemm_epilogue.cuh"
#include "kernels/cuda/moe/experts.h"
#include "kernels/cuda/moe/weight_tiles.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kMaxWarps = 8;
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

struct Work {
  ExpertCall call;
  Routes routes;
  PackedLayout layout;
  int inputs;  ///< Padded to kTile.
  int tiles;   ///< Of weights, in a block. With a gate, the second half are the gate's.
  int stages;
  int stage_bytes;  ///< A chunk of each tile of weights, and then of each row.

  __host__ __device__ int outputs() const { return tiles * kTile / (call.layer.stack.gate ? 2 : 1); }

  /// From one row's sums to the next, when they take the place of the stages.
  __host__ __device__ int sum_stride() const { return tiles * kTile + 4; }
};

/// A block's `index`-th tile of weights. Past the expert's rows its last tile stands in.
__device__ TileSource find_weights(const Work& work, int expert, int index) {
  const ExpertLinear& layer = work.call.layer;
  const int outputs = work.outputs();
  const MatrixView& matrix = index * kTile < outputs ? layer.stack.weight.values : layer.stack.gate.values;
  const int row = min(blockIdx.x * outputs + index * kTile % outputs, round_up(layer.outputs, kTile) - kTile);
  return {row_of<std::byte, uint16_t>(matrix, layer.first_row(expert) + row), static_cast<int>(2 * matrix.stride),
          work.inputs};
}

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

__device__ __noinline__ void finish_rows(const Work& work, ExpertTile tile, const int* pairs, const float* results) {
  const ExpertLinear& layer = work.call.layer;
  const int quads = work.outputs() / 4;
  const int column = threadIdx.x % quads * 4;
  const int output = blockIdx.x * work.outputs() + column;
  if (output >= layer.outputs) return;
  const int first = layer.first_row(tile.expert);
  const QuadFinisher finish(layer.stack, first + output, first + layer.outputs);
  for (int row = threadIdx.x / quads; row < tile.rows; row += blockDim.x / quads) {
    const auto* sums = reinterpret_cast<const Quad*>(results + row * work.sum_stride() + column);
    store_quad(work.call.out, pairs[row], output, finish(sums[0], sums[layer.stack.gate ? quads : 0]));
  }
}

/// Nothing, in a block beyond the step's tiles or with an expert of another stack. The table has room for every block.
__device__ ExpertTile find_tile(const Work& work) {
  const int4 tile = __ldcg(reinterpret_cast<const int4*>(work.routes.tiles + blockIdx.y));
  const bool exists = blockIdx.y < __ldcg(work.routes.tile_count) && work.call.layer.experts.contains(tile.x);
  return {tile.x, tile.y, exists ? tile.z : 0};
}

template <typename Tiles, typename Shape>
__global__ void __launch_bounds__(kMaxWarps* kWarp) expert_kernel(const __grid_constant__ Work work) {
  constexpr int kInputs = Tiles::kInputs;
  extern __shared__ __align__(16) std::byte stages[];
  __shared__ int pairs[Shape::kBands * kBandRows];
  __shared__ int input_rows[Shape::kBands * kBandRows];
  // One block that waits is enough to keep kernels in order.
  if (!work.call.routing_is_settled) wait_for_earlier_kernels();
  const ExpertTile tile = find_tile(work);
  if (tile.rows == 0 && blockIdx.x + blockIdx.y == 0) wait_for_earlier_kernels();
  if (tile.rows == 0) return;
  let_next_kernel_start();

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
      copy_rows<kInputs>(stage_at(slot) + work.tiles * tile_bytes, work, input_rows, tile.rows, chunk);
    close_copy_group();
  };

  const int ahead = work.stages - 1;
#pragma unroll 1
  for (int chunk = 0; chunk < ahead; ++chunk) fetch_weights(chunk, chunk);
  for (int row = threadIdx.x; row < tile.rows; row += blockDim.x) {
    pairs[row] = __ldcg(work.routes.lists + tile.first + row);
    input_rows[row] = pairs[row] / (work.call.out.rows / work.call.in.rows);
  }
  __syncthreads();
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
  finish_rows(work, tile, pairs, reinterpret_cast<const float*>(stages));
}

int knob(const char* name, int usual) {
  const char* text = getenv(name);
  return text != nullptr ? atoi(text) : usual;
}

template <typename Tiles, typename Shape>
void launch(Stream& stream, const ExpertCall& call, const Tiling& tiling) {
  constexpr int kReservedBytes = 3072;  // for each block, by the driver and for its lists of rows
  constexpr bool kIsFew = Shape::kBands == 1;
  const Weight& weight = call.layer.stack.weight;
  Work work{call, Routes::of(call.routing), weight.quantisation ? PackedLayout::of(weight) : PackedLayout{},
            round_up(weight.inputs(), kTile)};
  const int rows = kIsFew ? std::min(call.rows(), tiling.tile_rows) : tiling.tile_rows;
  const int blocks_per_multiprocessor = kIsFew ? knob("K_FB", 4) : knob("K_MB", 2);
  const int room = static_cast<int>(stream.shared_bytes_per_multiprocessor());
  int warps = kIsFew ? (call.rows() > 1 ? knob("K_FW2", 4) : knob("K_FW", 2)) : knob("K_MW", 4);
  const auto size_stages = [&] {
    work.tiles = warps * Shape::kTiles;
    work.stage_bytes = work.tiles * Tiles::bytes(work.layout) + rows * padded_row_bytes(Tiles::kInputs);
  };
  for (size_stages(); 2 * work.stage_bytes > room - kReservedBytes; size_stages()) warps /= 2;
  work.stages = std::clamp((room / blocks_per_multiprocessor - kReservedBytes) / work.stage_bytes, 2,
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
  } else {
    (call.in.type == DType::BFloat16 ? launch_plain<DType::BFloat16> : launch_plain<DType::Float16>)(stream, call);
  }
}

}  // namespace lockstep::cuda
