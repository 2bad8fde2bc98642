// The GEMM for few rows, which is bound by reading the weights.
//
// A block makes 16 outputs. It has one warp for each chain (a segment of the weight or of the gate), and four more that
// only copy: they keep a ring of stages in shared memory full, and fill it before the previous kernel has ended.

#include <stdexcept>

#include "engine/inference/backend/shape_limits.h"
#include "kernels/cuda/gemm/gemm.h"
#include "kernels/cuda/gemm/gemm_epilogue.cuh"
#include "kernels/cuda/primitives/tensor_core.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kCopiers = 4 * kWarp;
constexpr int kMaxChains = 8;
constexpr int kMinStages = 3;
constexpr int kMaxStages = 12;
constexpr int kLaunchLeadChunks = 2;

struct Arguments {
  MatrixView out;
  MatrixView in;
  Linear linear;
  KSplit segments;
  int chains;
  int stages;
  int stage_bytes;
  uint32_t weight_stride;  ///< In bytes.
  bool inputs_are_ready;   ///< The kernel before this one has waited for them, and then let it start.

  /// For each chain: the weight's segments, then the gate's.
  const std::byte* chain_weights[kMaxChains];
  int chain_lengths[kMaxChains];
};

/// A stage holds kChunk inputs of 16 weight rows for each chain, then of the block's input rows for each segment. A
/// row's 16-byte units are permuted by its number, so that the same unit of eight rows lies in eight banks.
template <int kChunkInputs>
struct Stage {
  static constexpr int kChunk = kChunkInputs;
  static constexpr int kUnitElements = kCopyUnitBytes / sizeof(uint16_t);
  static constexpr int kUnits = kChunk / kUnitElements;
  static constexpr int kRowBytes = kUnits * kCopyUnitBytes;
  static constexpr int kRowsAtOnce = kCopiers / kUnits;

  __host__ __device__ static int weight_bytes(const Arguments& args) { return args.chains * kTile * kRowBytes; }

  __device__ static uint32_t offset(uint32_t row, uint32_t unit) {
    return row * kRowBytes + (unit ^ row % 8) * kCopyUnitBytes;
  }

  /// The unit that lies `units` after the one at `address`, if the two numbers have no bit in common.
  __device__ static uint32_t moved(uint32_t address, int units) {
    return (address ^ units % 8 * kCopyUnitBytes) + units / 8 * 8 * kCopyUnitBytes;
  }

  /// Likewise, the same unit so many rows further down.
  __device__ static uint32_t moved_down(uint32_t address, int rows) {
    return (address ^ rows % 8 * kCopyUnitBytes) + rows * kRowBytes;
  }

  /// What this thread copies.
  __device__ static int first_row() { return threadIdx.x / kUnits; }
  __device__ static int unit() { return threadIdx.x % kUnits; }
};

/// One thread's part in filling stages. The chains wait for its instructions, so all that it can is worked out once,
/// and passed through as_varying(), or the compiler would work it out again for each stage.
template <typename S>
struct Copier {
  const Arguments& args;
  int rows;
  uint64_t policy = read_once_policy();
  uint32_t chain_bytes = as_varying(kTile * S::kRowBytes);
  uint32_t first_weight = as_varying(S::unit() * S::kUnitElements);
  uint32_t weight_source = as_varying(S::first_row() * args.weight_stride + S::unit() * kCopyUnitBytes);
  uint32_t weight_target = as_varying(S::offset(S::first_row(), S::unit()));
  uint32_t first_input_row = as_varying(S::first_row());
  uint32_t input_unit = as_varying(S::unit());

  __device__ void copy_weights(uint32_t stage, int chunk) const {
    const int input = chunk * S::kChunk + first_weight;
    const uint64_t offset = uint64_t{blockIdx.x * kTile} * args.weight_stride + (chunk * S::kRowBytes + weight_source);
    stage = as_varying(stage + weight_target);
#pragma unroll 1
    for (int chain = 0; chain < args.chains; ++chain, stage += chain_bytes) {
      if (input >= args.chain_lengths[chain]) continue;
      const std::byte* source = args.chain_weights[chain] + offset;
#pragma unroll
      for (uint32_t row = 0; row < kTile; row += S::kRowsAtOnce)
        copy_unit_with(S::moved_down(stage, row), source + uint64_t{row} * args.weight_stride, policy);
    }
  }

  __device__ void copy_inputs(uint32_t stage, int chunk) const {
    const uint32_t input = chunk * S::kChunk + input_unit * S::kUnitElements;
#pragma unroll 1
    for (uint32_t row = first_input_row; row < rows; row += S::kRowsAtOnce) {
      const uint16_t* source = row_of<uint16_t>(args.in, blockIdx.y * kSkinnyRows + row) + input;
#pragma unroll 1
      for (int segment = 0; segment < args.segments.count && input < args.chain_lengths[segment]; ++segment) {
        copy_unit(stage + S::weight_bytes(args) + S::offset(segment * rows + row, input_unit), source);
        source += args.segments.length;
      }
    }
  }
};

/// One warp's chain. The weights are operand A, and each group of eight input rows is an operand B.
template <DType kType, typename S, int kGroups>
struct Chain {
  static constexpr int kPairs = S::kChunk / (2 * kTile);

  /// For two tensor-core steps.
  struct Operands {
    uint4 a[2];
    uint4 b[kGroups];
  };

  uint32_t weights_offset;
  uint32_t input_offsets[kGroups];
  int length;
  float sums[kGroups][4] = {};

  __device__ Chain(const Arguments& args, int index, int rows) {
    const int lane = threadIdx.x % kWarp;
    const int segment = index % args.segments.count;
    weights_offset = S::offset(index * kTile + lane % kTile, lane / kTile);
    length = args.segments.length_of(segment);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const int row = segment * rows + min(group * 8 + lane % 8, rows - 1);
      input_offsets[group] = S::weight_bytes(args) + S::offset(row, lane / 8);
    }
  }

  /// `pair` counts from `first`, which lies at a multiple of eight units.
  __device__ Operands load(uint32_t stage, int pair, int first = 0) const {
    Operands operands;
#pragma unroll
    for (int i = 0; i < 2; ++i)
      operands.a[i] = load_a(S::moved(stage + weights_offset, 4 * pair + 2 * i) + first * 4 * kCopyUnitBytes);
#pragma unroll
    for (int group = 0; group < kGroups; ++group)
      operands.b[group] = load_a(S::moved(stage + input_offsets[group], 4 * pair) + first * 4 * kCopyUnitBytes);
    return operands;
  }

  /// The first step and, if `both`, the second.
  __device__ void multiply(const Operands& operands, bool both) {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const uint4& b = operands.b[group];
      multiply_add<kType>(sums[group], operands.a[0], b.x, b.y);
      if (both) multiply_add<kType>(sums[group], operands.a[1], b.z, b.w);
    }
  }

  __device__ void consume(uint32_t stage, int chunk) {
    const int remaining = length - chunk * S::kChunk;
    if (remaining < S::kChunk) {
#pragma unroll 1
      for (int done = 0; done < remaining; done += 2 * kTile)
        multiply(load(stage, done / (2 * kTile)), done + kTile < remaining);
      return;
    }
    // Copies into shared memory hold up loads from it, so these run a turn of the loop ahead.
    constexpr int kLead = kPairs < 4 || kGroups > 1 ? 2 : 4;
    Operands loaded[kLead];
#pragma unroll
    for (int i = 0; i < kLead; ++i) loaded[i] = load(stage, i);
#pragma unroll 1
    for (int first = kLead; first < kPairs; first += kLead) {
#pragma unroll
      for (int i = 0; i < kLead; ++i) {
        multiply(loaded[i], true);
        loaded[i] = load(stage, i, first);
      }
    }
#pragma unroll
    for (const Operands& operands : loaded) multiply(operands, true);
  }
};

/// The chunks of a block's work, as they go round the ring. Copiers and chains meet before each, and after the last.
struct Progress {
  const Arguments& args;
  uint32_t ring;
  int chunks;

  __device__ uint32_t stage_at(int slot) const { return ring + slot * args.stage_bytes; }
  __device__ int after(int slot) const { return slot + 1 == args.stages ? 0 : slot + 1; }

  /// The next kernel starts as this one's last copies do, so that its first copies keep memory busy in between.
  __device__ void hand_over_at(int chunk) const {
    if (chunk == max(0, chunks - args.stages - kLaunchLeadChunks)) let_next_kernel_start();
  }
};

template <typename S>
__device__ void run_copier(const Progress& progress, int rows) {
  const Arguments& args = progress.args;
  const Copier<S> copier{args, rows};
  const int ahead = args.stages - 1;
#pragma unroll 1
  for (int chunk = 0; chunk < ahead; ++chunk) copier.copy_weights(progress.stage_at(chunk), chunk);
  if (!args.inputs_are_ready) wait_for_earlier_kernels();
#pragma unroll 1
  for (int chunk = 0; chunk < ahead; ++chunk) {
    copier.copy_inputs(progress.stage_at(chunk), chunk);
    close_copy_group();
  }
  for (int chunk = 0, free_slot = ahead; chunk < progress.chunks; ++chunk, free_slot = progress.after(free_slot)) {
    progress.hand_over_at(chunk);
    wait_for_copies<kMaxStages - 2>(ahead - 1);
    meet_block();
    copier.copy_weights(progress.stage_at(free_slot), chunk + ahead);
    copier.copy_inputs(progress.stage_at(free_slot), chunk + ahead);
    close_copy_group();
  }
  meet_block();
}

/// Leaves the sums in `results`, which is [row][output].
template <DType kType, typename S, int kGroups>
__device__ void run_chain(const Progress& progress, int index, int rows, float* results) {
  Chain<kType, S, kGroups> chain(progress.args, index, rows);
  if (!progress.args.inputs_are_ready) wait_for_earlier_kernels();
  for (int chunk = 0, slot = 0; chunk < progress.chunks; ++chunk, slot = progress.after(slot)) {
    progress.hand_over_at(chunk);
    meet_block();
    chain.consume(progress.stage_at(slot), chunk);
  }
  meet_block();
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int i = 0; i < 4 * kGroups; ++i)
    results[(i / 4 * 8 + lane % 4 * 2 + i % 2) * kTile + lane / 4 + i / 2 % 2 * 8] = chain.sums[i / 4][i % 4];
}

template <DType kType, typename S, int kGroups>
__global__ void __launch_bounds__(kCopiers + kMaxChains * kWarp, 2)
    gemm_kernel(const __grid_constant__ Arguments args) {
  constexpr int kChainFloats = kSkinnyRows * kTile;
  extern __shared__ __align__(128) float ring[];
  const int first_row = blockIdx.y * kSkinnyRows;
  const int rows = min(kSkinnyRows, args.in.rows - first_row);
  const int output = blockIdx.x * kTile + threadIdx.x % kTile;
  const OutputFinisher finish(args.linear, min(output, args.out.columns - 1));
  const Progress progress{args, shared_address(ring), ceil_div(args.segments.length_of(0), S::kChunk)};
  if (const int chain = uniform_warp() - kCopiers / kWarp; chain < 0) {
    run_copier<S>(progress, rows);
  } else {
    run_chain<kType, S, kGroups>(progress, chain, rows, ring + chain * kChainFloats);
  }
  __syncthreads();

  const auto add_in_order = [&](const float* first) {
    float sum = first[0];
#pragma unroll 1
    for (int segment = 1; segment < args.segments.count; ++segment) sum += first[segment * kChainFloats];
    return sum;
  };
  if (output >= args.out.columns) return;
#pragma unroll 1
  for (int i = threadIdx.x; i < rows * kTile; i += blockDim.x) {
    const bool gated = args.chains > args.segments.count;
    const float gate_sum = gated ? add_in_order(ring + args.segments.count * kChainFloats + i) : 0;
    store(args.out, first_row + i / kTile, output, finish(add_in_order(ring + i), gate_sum));
  }
  if (args.inputs_are_ready) wait_for_earlier_kernels();
}

/// Blocks share a multiprocessor in the number that lets all tiles start at once, or else evens out their ends. A
/// single chain needs little room, and leaves some for the next kernel. The longest chains gain more from long chunks.
int choose_blocks_per_multiprocessor(const Stream& stream, const Arguments& args) {
  constexpr int kLongChain = 8192;
  if (args.chains == 1) return 3;
  if (args.chains == 2 && args.chain_lengths[0] >= kLongChain) return 2;
  return std::max(args.chains > 2 ? 1 : 2, ceil_div(ceil_div(args.out.columns, kTile), stream.multiprocessors()));
}

int choose_ring_bytes(const Stream& stream, const Arguments& args) {
  constexpr int kReservedBytes = 2048;  // for each block, by the driver
  constexpr int kLeastUsefulBytes = 48 * 1024;
  const int room = static_cast<int>(stream.shared_bytes_per_multiprocessor());
  return room / std::min(choose_blocks_per_multiprocessor(stream, args), room / kLeastUsefulBytes) - kReservedBytes;
}

/// Every stage costs a barrier, so chunks are as long as the ring allows.
template <DType kType, int kChunk = 1024>
void launch(Stream& stream, Arguments args, int ring_bytes) {
  using S = Stage<kChunk>;
  const int rows = std::min(args.in.rows, kSkinnyRows);
  args.stage_bytes = S::weight_bytes(args) + args.segments.count * rows * S::kRowBytes;
  args.stages = std::clamp(ring_bytes / args.stage_bytes, 2, kMaxStages);
  if constexpr (S::kUnits > 8) {
    if (ring_bytes < kMinStages * args.stage_bytes) return launch<kType, kChunk / 2>(stream, args, ring_bytes);
  }
  const LaunchShape shape{.grid = dim3(ceil_div(args.out.columns, kTile), ceil_div(args.in.rows, kSkinnyRows)),
                          .threads = kCopiers + args.chains * kWarp,
                          .shared_bytes = static_cast<size_t>(args.stages) * args.stage_bytes};
  stream.launch(rows <= 8 ? gemm_kernel<kType, S, 1> : gemm_kernel<kType, S, 2>, shape, args);
}

}  // namespace

void gemm_skinny(Stream& stream, MatrixView out, MatrixView in, const Linear& linear) {
  const KSplit segments = KSplit::of(linear.weight.inputs());
  Arguments args{out, in, linear, segments, segments.count * (linear.gate ? 2 : 1)};
  args.weight_stride = linear.weight.values.stride_bytes();
  args.inputs_are_ready = linear.follows_sibling && in.rows <= kAlwaysStreamedRows;
  // A gate's inputs are the hidden state.
  static_assert(KSplit::of(kMaxGpuLinearInputs).count == kMaxChains);
  static_assert(2 * KSplit::of(kMaxGpuHiddenSize).count <= kMaxChains);
  if (args.chains > kMaxChains) throw std::logic_error("A layer beyond kMaxGpuLinearInputs was planned.");
  for (int chain = 0; chain < args.chains; ++chain) {
    const int segment = chain % segments.count;
    const MatrixView& weight = chain < segments.count ? linear.weight.values : linear.gate.values;
    args.chain_weights[chain] = weight.row(0) + int64_t{segment} * segments.length * size_of(weight.type);
    args.chain_lengths[chain] = segments.length_of(segment);
  }
  (in.type == DType::BFloat16 ? launch<DType::BFloat16> : launch<DType::Float16>)(stream, args,
                                                                                  choose_ring_bytes(stream, args));
}

}  // namespace lockstep::cuda
