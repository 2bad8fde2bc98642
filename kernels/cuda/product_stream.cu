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

struct Arguments {
  MatrixView out;
  MatrixView in;
  Linear linear;
  Segments segments;
  int chains;
  int stages;
  int stage_bytes;

  /// For each chain: the weight's segments, then the gate's.
  const std::byte* chain_weights[kMaxChains];
  int chain_lengths[kMaxChains];
};

__device__ void copy_unit_with(uint32_t target, const void* source, uint64_t policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "l"(policy)
               : "memory");
}

/// Rows of kChunk elements in shared memory. A row's 16-byte units are permuted by its number, so that the same unit
/// of eight rows lies in eight banks.
template <typename Element, int kChunk>
struct Rows {
  static constexpr int kUnitElements = kUnitBytes / sizeof(Element);
  static constexpr int kUnits = kChunk / kUnitElements;
  static constexpr int kRowBytes = kUnits * kUnitBytes;
  static constexpr int kRowsAtOnce = kCopiers / kUnits;

  /// Of `unit` + `more`, which have no bit in common. A constant unit's multiple of eight stays a constant.
  __device__ static uint32_t offset(uint32_t row, uint32_t unit, uint32_t more = 0) {
    return (row * kRowBytes + (unit % 8 ^ more ^ row % 8) * kUnitBytes) + unit / 8 * 8 * kUnitBytes;
  }

  /// What this thread copies.
  __device__ static int first_row() { return threadIdx.x / kUnits; }
  __device__ static int unit() { return threadIdx.x % kUnits; }
};

/// A stage holds kChunk inputs of 16 weight rows for each chain, then of the block's input rows for each segment.
template <typename WeightElement, int kChunkInputs>
struct Stage {
  using Weight = WeightElement;
  static constexpr int kChunk = kChunkInputs;
  using Weights = Rows<Weight, kChunk>;
  using Inputs = Rows<uint16_t, kChunk>;

  __host__ __device__ static int weight_bytes(const Arguments& args) {
    return args.chains * kTile * Weights::kRowBytes;
  }
};

/// One thread's part in filling stages. It competes with the chains for issue slots, so all that it can is worked out
/// once.
template <typename S, int kMostRows>
struct Copier {
  using Weights = typename S::Weights;
  using Inputs = typename S::Inputs;
  static constexpr int kCopies = kTile / Weights::kRowsAtOnce;

  const Arguments& args;
  int rows;
  uint64_t policy = read_once_policy();
  int64_t sources[kCopies];
  uint32_t targets[kCopies];

  __device__ Copier(const Arguments& arguments, int row_count) : args(arguments), rows(row_count) {
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const int row = Weights::first_row() + i * Weights::kRowsAtOnce;
      sources[i] = (blockIdx.x * kTile + row) * args.linear.weight.stride * sizeof(typename S::Weight) +
                   Weights::unit() * kUnitBytes;
      targets[i] = Weights::offset(row, Weights::unit());
    }
  }

  __device__ void copy_weights(uint32_t stage, int chunk) const {
    const int input = chunk * S::kChunk + Weights::unit() * Weights::kUnitElements;
#pragma unroll 1
    for (int chain = 0; chain < args.chains; ++chain, stage += kTile * Weights::kRowBytes) {
      if (input >= args.chain_lengths[chain]) continue;
      const std::byte* weights = args.chain_weights[chain] + chunk * Weights::kRowBytes;
#pragma unroll
      for (int i = 0; i < kCopies; ++i) copy_unit_with(stage + targets[i], weights + sources[i], policy);
    }
  }

  __device__ void copy_inputs(uint32_t stage, int chunk) const {
    const int input = chunk * S::kChunk + Inputs::unit() * Inputs::kUnitElements;
    if (Inputs::first_row() >= rows) return;
#pragma unroll 1
    for (int segment = 0; segment < args.segments.count && input < args.chain_lengths[segment]; ++segment) {
      const uint16_t* source = row_of<uint16_t>(args.in, blockIdx.y * kStreamedRows + Inputs::first_row()) +
                               segment * args.segments.length + input;
#pragma unroll
      for (int row = 0; row < kMostRows; row += Inputs::kRowsAtOnce) {
        if (Inputs::first_row() + row >= rows) break;
        copy_unit(
            stage + S::weight_bytes(args) + Inputs::offset(segment * rows + Inputs::first_row() + row, Inputs::unit()),
            source + row * args.in.stride);
      }
    }
  }
};

/// One warp's chain. The weights are operand A, and each group of eight input rows is an operand B.
template <DType kType, typename S, int kGroups>
struct Chain {
  static constexpr int kChunk = S::kChunk;

  int first_weight_row;
  int inputs_offset;
  int input_rows[kGroups];
  int length;
  float sums[kGroups][4];

  /// The tensor-core steps 2 × `pair` and, if `both`, the next.
  __device__ void steps(uint32_t stage, int pair, bool both) {
    const int lane = threadIdx.x % kWarp;
    const auto load_weights = [&](int units) {
      return load_a(stage + S::Weights::offset(first_weight_row + lane % kTile, units, lane / kTile));
    };
    uint4 a[2];
    if constexpr (sizeof(typename S::Weight) == 2) {
      a[0] = load_weights(4 * pair);
      a[1] = load_weights(4 * pair + 2);
    } else {
      const auto widen = [](uint32_t upper, uint32_t lower) {
        return uint4{widen_int8_pair<kType>(upper, 0), widen_int8_pair<kType>(lower, 0),
                     widen_int8_pair<kType>(upper, 1), widen_int8_pair<kType>(lower, 1)};
      };
      const uint4 words = load_weights(2 * pair);
      a[0] = widen(words.x, words.y);
      a[1] = widen(words.z, words.w);
    }
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const uint4 b = load_a(stage + inputs_offset + S::Inputs::offset(input_rows[group], 4 * pair, lane / 8));
      multiply_add<kType>(sums[group], a[0], b.x, b.y);
      if (both) multiply_add<kType>(sums[group], a[1], b.z, b.w);
    }
  }

  __device__ void consume(uint32_t stage, int chunk) {
    const int remaining = length - chunk * kChunk;
    if (remaining >= kChunk) {
#pragma unroll
      for (int pair = 0; pair < kChunk / (2 * kTile); ++pair) steps(stage, pair, true);
    } else {
#pragma unroll 1
      for (int done = 0; done < remaining; done += 2 * kTile)
        steps(stage, done / (2 * kTile), done + kTile < remaining);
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

template <DType kType, typename S, int kGroups>
__global__ void __launch_bounds__(kCopiers + kMaxChains * kWarp, 2)
    product_kernel(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(128) float ring[];
  const auto stage_at = [&](int slot) { return shared_address(ring) + slot * args.stage_bytes; };
  const int rows = min(kStreamedRows, args.in.rows - static_cast<int>(blockIdx.y) * kStreamedRows);
  const int chunks = ceil_div(args.segments.length_of(0), S::kChunk);
  const int ahead = args.stages - 1;
  const int lane = threadIdx.x % kWarp;
  const int chain_index = static_cast<int>(threadIdx.x / kWarp) - kCopiers / kWarp;
  const bool copies = chain_index < 0;

  const Copier<S, 8 * kGroups> copier(args, rows);
  Chain<kType, S, kGroups> chain{};
  if (copies) {
    for (int chunk = 0; chunk < ahead; ++chunk) copier.copy_weights(stage_at(chunk), chunk);
  } else {
    const int segment = chain_index % args.segments.count;
    chain.first_weight_row = chain_index * kTile;
    chain.inputs_offset = S::weight_bytes(args);
    chain.length = args.segments.length_of(segment);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      chain.input_rows[group] = segment * rows + min(group * 8 + lane % 8, rows - 1);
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
int choose_ring_bytes(const Stream& stream, int tiles, int chains, DType type) {
  constexpr int kReservedBytes = 2048;  // for each block, by the driver
  constexpr int kLeastUsefulBytes = 48 * 1024;
  const int room = static_cast<int>(stream.shared_bytes_per_multiprocessor());
  const int for_one_chain = type == DType::Int8 ? 4 : 3;
  const int blocks =
      chains == 1 ? for_one_chain : std::max(chains > 2 ? 1 : 2, ceil_div(tiles, stream.multiprocessors()));
  return room / std::min(blocks, room / kLeastUsefulBytes) - kReservedBytes;
}

/// Every stage costs a barrier, so chunks are as long as the ring allows.
template <DType kType, typename Weight, int kChunk = 512>
void launch(Stream& stream, Arguments args, int ring_bytes) {
  using S = Stage<Weight, kChunk>;
  const int rows = std::min(args.in.rows, kStreamedRows);
  args.stage_bytes = S::weight_bytes(args) + args.segments.count * rows * S::Inputs::kRowBytes;
  args.stages = std::clamp(ring_bytes / args.stage_bytes, 2, kMaxStages);
  if constexpr (S::Weights::kUnits > 8) {
    if (ring_bytes < kMinStages * args.stage_bytes) return launch<kType, Weight, kChunk / 2>(stream, args, ring_bytes);
  }
  const LaunchShape shape{.grid = dim3(ceil_div(args.out.columns, kTile), ceil_div(args.in.rows, kStreamedRows)),
                          .threads = kCopiers + args.chains * kWarp,
                          .shared_bytes = static_cast<size_t>(args.stages) * args.stage_bytes};
  stream.launch(rows <= 8 ? product_kernel<kType, S, 1> : product_kernel<kType, S, 2>, shape, args);
}

}  // namespace

void stream_product(Stream& stream, MatrixView out, MatrixView in, const Linear& linear) {
  const Segments segments = Segments::of(linear.weight.columns);
  Arguments args{out, in, linear, segments, segments.count * (linear.gate ? 2 : 1)};
  if (args.chains > kMaxChains) {
    throw std::runtime_error("The CUDA back end takes layers of up to 65,536 inputs, or 32,768 with a gate.");
  }
  for (int chain = 0; chain < args.chains; ++chain) {
    const int segment = chain % segments.count;
    const MatrixView& weight = chain < segments.count ? linear.weight : linear.gate;
    args.chain_weights[chain] = weight.row(0) + int64_t{segment} * segments.length * size_of(weight.type);
    args.chain_lengths[chain] = segments.length_of(segment);
  }
  const int ring_bytes = choose_ring_bytes(stream, ceil_div(out.columns, kTile), args.chains, linear.weight.type);
  const bool bfloat = in.type == DType::BFloat16;
  if (linear.weight.type == DType::Int8) {
    (bfloat ? launch<DType::BFloat16, int8_t> : launch<DType::Float16, int8_t>)(stream, args, ring_bytes);
  } else {
    (bfloat ? launch<DType::BFloat16, uint16_t> : launch<DType::Float16, uint16_t>)(stream, args, ring_bytes);
  }
}

}  // namespace lockstep::cuda
