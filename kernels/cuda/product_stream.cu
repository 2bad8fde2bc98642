// The product for few rows, which is bound by reading the weights.
//
// A block makes 16 outputs. It has one warp for each chain (a segment of the weight or of the gate), and four more that
// only copy: they keep a ring of stages in shared memory full, and fill it before the previous kernel has ended.

#include <stdexcept>

#include "kernels/cuda/product.h"
#include "kernels/cuda/product_epilogue.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kCopiers = 4 * kWarp;
constexpr int kMaxChains = 8;
constexpr int kMinStages = 3;
constexpr int kMaxStages = 12;
constexpr int kLaunchLeadChunks = 2;
constexpr int kUnitBytes = 16;
constexpr int kUnitElements = 8;

struct Arguments {
  MatrixView out;
  MatrixView in;
  Linear linear;
  Segments segments;
  int chains;
  int stages;
  int stage_bytes;
};

/// Weights are read once, so they should not push activations and the KV cache out of L2.
__device__ uint64_t read_once_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

__device__ void copy_unit_with(uint32_t target, const void* source, uint64_t policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "l"(policy)
               : "memory");
}

/// A stage holds kChunk inputs of 16 weight rows for each chain, then of the block's input rows for each segment.
/// A row's 16-byte units are permuted by its number, so that the same unit of eight rows lies in eight banks.
template <int kChunk>
struct StageLayout {
  static constexpr int kUnits = kChunk / kUnitElements;
  static constexpr int kRowBytes = kUnits * kUnitBytes;

  __device__ static uint32_t offset(int row, int unit) { return row * kRowBytes + (unit ^ (row % 8)) * kUnitBytes; }
};

/// One thread's part in filling stages.
template <int kChunk>
struct Copier {
  using Layout = StageLayout<kChunk>;
  static constexpr int kRowStep = kCopiers / Layout::kUnits;

  const Arguments& args;
  int rows;
  int first_row;
  int unit;
  uint64_t policy;

  __device__ void copy_weights(uint32_t stage, int chunk) const {
    const int offset = chunk * kChunk + unit * kUnitElements;
    for (int chain = 0; chain < args.chains; ++chain) {
      const bool is_gate = chain >= args.segments.count;
      const int segment = is_gate ? chain - args.segments.count : chain;
      if (offset >= args.segments.length_of(segment)) continue;
      const MatrixView& matrix = is_gate ? args.linear.gate : args.linear.weight;
      const uint16_t* source =
          row_of<uint16_t>(matrix, blockIdx.x * kTile + first_row) + segment * args.segments.length + offset;
#pragma unroll
      for (int row = 0; row < kTile; row += kRowStep) {
        copy_unit_with(stage + Layout::offset(chain * kTile + first_row + row, unit), source + row * matrix.stride,
                       policy);
      }
    }
  }

  __device__ void copy_inputs(uint32_t stage, int chunk) const {
    const int offset = chunk * kChunk + unit * kUnitElements;
    for (int segment = 0; segment < args.segments.count; ++segment) {
      if (offset >= args.segments.length_of(segment)) continue;
      for (int row = first_row; row < rows; row += kRowStep) {
        copy_unit(
            stage + Layout::offset(args.chains * kTile + segment * rows + row, unit),
            row_of<uint16_t>(args.in, blockIdx.y * kStreamedRows + row) + segment * args.segments.length + offset);
      }
    }
  }
};

/// One warp's chain. The weights are operand A, and each group of eight input rows is an operand B.
template <DType kType, int kChunk, int kGroups>
struct Chain {
  using Layout = StageLayout<kChunk>;

  int weight_row;
  int input_rows[kGroups];
  int length;
  float sums[kGroups][4];

  __device__ void step(uint32_t stage, int index) {
    const int lane = threadIdx.x % kWarp;
    const uint4 a = load_a(stage + Layout::offset(weight_row, 2 * index + lane / 16));
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const uint2 b = load_b(stage + Layout::offset(input_rows[group], 2 * index + lane / 8 % 2));
      multiply_add<kType>(sums[group], a, b.x, b.y);
    }
  }

  __device__ void consume(uint32_t stage, int chunk) {
    const int remaining = length - chunk * kChunk;
    if (remaining >= kChunk) {
#pragma unroll
      for (int index = 0; index < kChunk / kTile; ++index) step(stage, index);
    } else {
#pragma unroll 1
      for (int index = 0; index < remaining / kTile; ++index) step(stage, index);
    }
  }
};

/// `sums` is [chain][row][output].
__device__ void write_outputs(const Arguments& args, const float* sums, int rows) {
  constexpr int kChainFloats = kStreamedRows * kTile;
  const auto add_in_order = [&](const float* first) {
    float sum = first[0];
    for (int segment = 1; segment < args.segments.count; ++segment) sum += first[segment * kChainFloats];
    return sum;
  };
  for (int i = threadIdx.x; i < rows * kTile; i += blockDim.x) {
    const int output = blockIdx.x * kTile + i % kTile;
    if (output >= args.out.columns) continue;
    const bool gated = args.chains > args.segments.count;
    const float gate_sum = gated ? add_in_order(sums + args.segments.count * kChainFloats + i) : 0;
    store(args.out, blockIdx.y * kStreamedRows + i / kTile, output,
          finish_output(args.linear, output, add_in_order(sums + i), gate_sum));
  }
}

template <DType kType, int kChunk, int kGroups>
__global__ void __launch_bounds__(kCopiers + kMaxChains * kWarp, 2)
    product_kernel(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(128) float ring[];
  const auto stage_at = [&](int slot) { return shared_address(ring) + slot * args.stage_bytes; };
  const int rows = min(kStreamedRows, args.in.rows - static_cast<int>(blockIdx.y) * kStreamedRows);
  const int chunks = ceil_div(args.segments.length_of(0), kChunk);
  const int ahead = args.stages - 1;
  const int lane = threadIdx.x % kWarp;
  const int chain_index = static_cast<int>(threadIdx.x / kWarp) - kCopiers / kWarp;
  const bool copies = chain_index < 0;

  constexpr int kUnits = StageLayout<kChunk>::kUnits;
  const Copier<kChunk> copier{args, rows, static_cast<int>(threadIdx.x / kUnits),
                              static_cast<int>(threadIdx.x % kUnits), read_once_policy()};
  Chain<kType, kChunk, kGroups> chain{};
  if (copies) {
    for (int chunk = 0; chunk < ahead; ++chunk) copier.copy_weights(stage_at(chunk), chunk);
  } else {
    const int segment = chain_index % args.segments.count;
    chain.weight_row = chain_index * kTile + lane % kTile;
    chain.length = args.segments.length_of(segment);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      chain.input_rows[group] = args.chains * kTile + segment * rows + min(group * 8 + lane % 8, rows - 1);
    }
  }

  wait_for_earlier_kernels();
  if (copies) {
    for (int chunk = 0; chunk < ahead; ++chunk) {
      copier.copy_inputs(stage_at(chunk), chunk);
      close_copy_group();
    }
  }

  // The next kernel starts as this one's last copies do, so that its first copies keep memory busy in between.
  const int handover = max(0, chunks - args.stages - kLaunchLeadChunks);
  for (int chunk = 0, slot = 0, free_slot = ahead; chunk < chunks; ++chunk) {
    if (chunk == handover) let_next_kernel_start();
    if (copies) wait_for_copies<kMaxStages - 2>(ahead - 1);
    __syncthreads();
    if (copies) {
      copier.copy_weights(stage_at(free_slot), chunk + ahead);
      copier.copy_inputs(stage_at(free_slot), chunk + ahead);
      close_copy_group();
    } else {
      chain.consume(stage_at(slot), chunk);
    }
    free_slot = slot;
    slot = slot == ahead ? 0 : slot + 1;
  }

  __syncthreads();
  if (!copies) {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = group * 8 + lane % 4 * 2 + i % 2;
        ring[(chain_index * kStreamedRows + row) * kTile + lane / 4 + i / 2 * 8] = chain.sums[group][i];
      }
    }
  }
  __syncthreads();
  write_outputs(args, ring, rows);
}

/// Blocks share a multiprocessor in the number that lets all tiles start at once, or else evens out their ends. A
/// single chain needs little room, and leaves some for the next kernel.
int choose_ring_bytes(const Stream& stream, int tiles, int chains) {
  constexpr int kReservedBytes = 2048;  // for each block, by the driver
  constexpr int kLeastUsefulBytes = 48 * 1024;
  const int room = static_cast<int>(stream.shared_bytes_per_multiprocessor());
  const int blocks = chains == 1 ? 3 : std::max(2, ceil_div(tiles, stream.multiprocessors()));
  return room / std::min(blocks, room / kLeastUsefulBytes) - kReservedBytes;
}

/// Every stage costs a barrier, so chunks are as long as the ring allows.
template <DType kType, int kChunk>
void launch(Stream& stream, Arguments args, int ring_bytes) {
  const int rows = std::min(args.in.rows, kStreamedRows);
  args.stage_bytes = (args.chains * kTile + args.segments.count * rows) * StageLayout<kChunk>::kRowBytes;
  args.stages = std::clamp(ring_bytes / args.stage_bytes, 2, kMaxStages);
  if constexpr (kChunk > 64) {
    if (ring_bytes < kMinStages * args.stage_bytes) return launch<kType, kChunk / 2>(stream, args, ring_bytes);
  }
  const LaunchShape shape{.grid = dim3(ceil_div(args.out.columns, kTile), ceil_div(args.in.rows, kStreamedRows)),
                          .threads = kCopiers + args.chains * kWarp,
                          .shared_bytes = static_cast<size_t>(args.stages) * args.stage_bytes};
  stream.launch(rows <= 8 ? product_kernel<kType, kChunk, 1> : product_kernel<kType, kChunk, 2>, shape, args);
}

}  // namespace

void stream_product(Stream& stream, MatrixView out, MatrixView in, const Linear& linear) {
  const Segments segments = Segments::of(linear.weight.columns);
  const Arguments args{out, in, linear, segments, segments.count * (linear.gate ? 2 : 1)};
  if (args.chains > kMaxChains) {
    throw std::runtime_error("The CUDA back end takes layers of up to 65,536 inputs, or 32,768 with a gate.");
  }
  const int ring_bytes = choose_ring_bytes(stream, ceil_div(out.columns, kTile), args.chains);
  if (linear.weight.type == DType::BFloat16) {
    launch<DType::BFloat16, 512>(stream, args, ring_bytes);
  } else {
    launch<DType::Float16, 512>(stream, args, ring_bytes);
  }
}

}  // namespace lockstep::cuda
