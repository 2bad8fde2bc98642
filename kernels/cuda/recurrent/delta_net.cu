// Gated DeltaNet in three kernels: the convolution, the recurrence and the gated norm. The recurrence goes token by
// token with the state in registers, in prefill as in decode, since the usual chunked form would round differently
// wherever a prompt is cut. A head's state lies as [value column][key].

#include <algorithm>
#include <type_traits>

#include "kernels/cuda/primitives/async_copy.cuh"
#include "kernels/cuda/primitives/device_math.cuh"
#include "kernels/cuda/recurrent/delta_net.h"

namespace lockstep::cuda {
namespace {

constexpr int kEarlierTokens = kConvolutionTaps - 1;
constexpr int kHeadWarps = 4;

__device__ float silu(float x) { return x * sigmoid(x); }

__device__ float dot(const Quad& a, const Quad& b, float sum = 0) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sum = fmaf(a.at[i], b.at[i], sum);
  return sum;
}

__device__ Quad& quad_at(const MatrixView& matrix, int row, int column) {
  return *reinterpret_cast<Quad*>(row_of<float>(matrix, row) + column);
}

/// Four channels of the token so many rows into a run. Before the run, they are in its state.
__device__ Quad channels_at(const DeltaCall& call, const StateRun& run, int offset, int channel) {
  if (offset >= 0) return quad_at(call.in, run.first_row + offset, channel);
  if (run.state == kZeroState) return {};
  const float* token = call.layer.last_tokens(run.state) + (kEarlierTokens + offset) * call.layer.channels();
  return *reinterpret_cast<const Quad*>(token + channel);
}

// ---- The convolution

/// A lane's four channels, for consecutive rows.
class Convolution {
 public:
  /// One that is not `used` gives zeros.
  __device__ Convolution(const DeltaCall& call, int channel, bool used) : call_(call), channel_(used ? channel : 0) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      taps_[i] = used ? quad_at(call.layer.convolution, 0, (channel + i) * kConvolutionTaps) : Quad{};
  }

  /// The saved tokens need not wait for earlier kernels.
  __device__ void prefetch(const StateRun& run, int row) const {
    if (row != run.first_row || run.state == kZeroState) return;
#pragma unroll
    for (int token = 0; token < kEarlierTokens; ++token)
      prefetch_to_l2(call_.layer.last_tokens(run.state) + token * call_.layer.channels() + channel_);
  }

  __device__ Quad next(const StateRun& run, int row, bool is_first) {
    const int offset = row - run.first_row;
#pragma unroll
    for (int tap = 0; tap < kEarlierTokens; ++tap) {
      tokens_[tap] =
          is_first || offset == 0 ? channels_at(call_, run, offset - kEarlierTokens + tap, channel_) : tokens_[tap + 1];
    }
    tokens_[kEarlierTokens] = quad_at(call_.in, row, channel_);
    Quad result;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      result.at[i] = silu(dot(taps_[i], {{tokens_[0].at[i], tokens_[1].at[i], tokens_[2].at[i], tokens_[3].at[i]}}));
    }
    return result;
  }

 private:
  const DeltaCall& call_;
  int channel_;
  Quad taps_[4];  ///< Of each channel.
  Quad tokens_[kConvolutionTaps];
};

__device__ Quad normalized(Quad quad, float factor) {
  const float scale = factor / sqrtf(reduce_lanes(dot(quad, quad), Sum{}) + kDeltaNormEpsilon);
#pragma unroll
  for (float& element : quad.at) element *= scale;
  return quad;
}

__device__ StateRun run_of(const DeltaCall& call, int row) { return call.step.runs[call.step.row_states[row].run]; }

__device__ void prepare_key_head(const DeltaCall& call, Range rows, int head) {
  static_assert(kMaxDeltaKeySize == 4 * kWarp);
  const DeltaNet& layer = call.layer;
  const int column = 4 * (threadIdx.x % kWarp);
  Convolution queries(call, head * layer.key_size + column, column < layer.key_size);
  Convolution keys(call, layer.first_key() + head * layer.key_size + column, column < layer.key_size);
  StateRun run = run_of(call, rows.begin);
  queries.prefetch(run, rows.begin);
  keys.prefetch(run, rows.begin);
  wait_for_earlier_kernels();
  for (int row = rows.begin; row < rows.end; ++row) {
    if (row == run.first_row + run.rows) run = run_of(call, row);
    Quad query = queries.next(run, row, row == rows.begin);
    const Quad key = normalized(keys.next(run, row, row == rows.begin), 1);
    query = normalized(query, 1.0F / sqrtf(static_cast<float>(layer.key_size)));
    const float overlap = reduce_lanes(dot(query, key), Sum{});
    Quad* target = &quad_at(layer.scratch, row, head * DeltaNet::kKeyHeadFloats + column);
    target[0] = query;
    target[kWarp] = key;
    if (column == 0) target[2 * kWarp] = {{overlap}};
  }
}

__device__ void prepare_value_head(const DeltaCall& call, Range rows, int head) {
  constexpr float kLinearAbove = 20;
  const DeltaNet& layer = call.layer;
  const int lane = threadIdx.x % kWarp;
  const float rate = expf(row_of<float>(layer.decay_logs, 0)[head]);
  const float bias = row_of<float>(layer.decay_biases, 0)[head];
  for (int column = 4 * lane; column < layer.value_size; column += 4 * kWarp) {
    Convolution values(call, layer.first_value() + head * layer.value_size + column, true);
    StateRun run = run_of(call, rows.begin);
    values.prefetch(run, rows.begin);
    wait_for_earlier_kernels();
    for (int row = rows.begin; row < rows.end; ++row) {
      if (row == run.first_row + run.rows) run = run_of(call, row);
      quad_at(layer.scratch, row, layer.value_head_column(head) + column) = values.next(run, row, row == rows.begin);
    }
  }
  wait_for_earlier_kernels();
  if (const int row = rows.begin + lane; row < rows.end) {
    const float* in = row_of<float>(call.in, row);
    const float logit = in[layer.first_decay() + head] + bias;
    const float softplus = logit > kLinearAbove ? logit : log1pf(expf(logit));
    quad_at(layer.scratch, row, layer.value_head_column(head) + layer.value_size) = {
        {expf(-rate * softplus), sigmoid(in[layer.first_beta() + head])}};
  }
}

struct PrepareArguments {
  DeltaCall call;
  int warp_rows;
};

/// A warp for each head, and for some rows.
__global__ void __launch_bounds__(kHeadWarps* kWarp) prepare_kernel(const __grid_constant__ PrepareArguments args) {
  const auto& [call, warp_rows] = args;
  let_next_kernel_start();
  const int first_row = blockIdx.y * warp_rows;
  const Range rows{first_row, min(first_row + warp_rows, call.step.header->live_rows)};
  const int head = blockIdx.x * kHeadWarps + threadIdx.x / kWarp;
  const int value_head = head - call.layer.key_heads.size();
  if (rows.empty() || value_head >= call.layer.value_heads.size()) return;
  if (value_head < 0) {
    prepare_key_head(call, rows, head);
  } else {
    prepare_value_head(call, rows, value_head);
  }
}

// ---- The recurrence

constexpr int kKeyLanes = 8;  // that share the keys of a column
constexpr int kColumnLanes = kWarp / kKeyLanes;
constexpr int kRecurrenceThreads = 4 * kWarp;
constexpr int kKeyQuads = kMaxDeltaKeySize / 4 / kKeyLanes;
constexpr int kStagedRows = 8;

/// What a block needs of a row of the scratch.
template <int kBlockColumns>
struct StagedRow {
  Quad query[kMaxDeltaKeySize / 4];
  Quad key[kMaxDeltaKeySize / 4];
  Quad overlap;
  Quad gates;
  float values[kBlockColumns];
};

/// How a head's state is dealt to threads, which changes no bit. The lanes that share a column lie kKeyStride apart.
template <int kThreadColumns, int kKeyStride>
struct Dealing {
  static constexpr int kColumns = kThreadColumns;
  static constexpr int kBlockColumns = kRecurrenceThreads / kKeyLanes * kColumns;

  __device__ static int key_lane() { return threadIdx.x / kKeyStride % kKeyLanes; }

  /// In its block.
  __device__ static int own_column() {
    const int group = threadIdx.x / (kKeyStride * kKeyLanes) * kKeyStride + threadIdx.x % kKeyStride;
    return group * kColumns + key_lane() % kColumns;
  }

  __device__ static float from_key_lane(float value, int distance) {
    return __shfl_xor_sync(kAllLanes, value, distance * kKeyStride);
  }
};

/// Short runs wait for their states, which neighbouring lanes read side by side. Long ones wait for arithmetic, which
/// small blocks spread best, and for shared memory, which is twice as fast where neighbours read the same keys.
using ShortRuns = Dealing<2, 1>;
using LongRuns = Dealing<1, kColumnLanes>;

/// A thread's part of a head's state: for each column of its group, every eighth quad of keys. One of the columns is
/// its own, and it holds that first: part c is of the column own ^ c.
template <typename Deal>
struct StatePart {
  static constexpr int kColumns = Deal::kColumns;
  Quad quads[kColumns][kKeyQuads] = {};

  __device__ static int quad_index(int i) { return i * kKeyLanes + Deal::key_lane(); }

  template <typename Visit>
  __device__ void for_each_stored(const DeltaNet& layer, int slot, int head, int column, Visit visit) {
    if (column >= layer.value_size) return;
    Quad* stored = reinterpret_cast<Quad*>(layer.matrices(slot) + head * layer.value_size * layer.key_size);
#pragma unroll
    for (int i = 0; i < kColumns * kKeyQuads; ++i) {
      const int index = quad_index(i % kKeyQuads);
      if (4 * index < layer.key_size)
        visit(quads[i / kKeyQuads][i % kKeyQuads], stored[(column ^ i / kKeyQuads) * (layer.key_size / 4) + index]);
    }
  }

  /// The dot product with the own column: two chains in each lane, and then a butterfly, in whose first steps a lane
  /// hands over the columns of others.
  __device__ float times(const Quad (&vector)[kKeyQuads]) const {
    float sums[kColumns];
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      sums[c] = dot(quads[c][1], vector[1], dot(quads[c][0], vector[0])) +
                dot(quads[c][3], vector[3], dot(quads[c][2], vector[2]));
    }
#pragma unroll
    for (int distance = 1; distance < kKeyLanes; distance *= 2) {
#pragma unroll
      for (int c = 0; c < kColumns; c += 2 * distance)
        sums[c] += Deal::from_key_lane(sums[(c + distance) % kColumns], distance);
    }
    return sums[0];
  }

  /// Returns the own column's result. The new state is αS + kδ, so what the query reads of it is α Sᵀq + (k·q) δ. Both
  /// dot products are thus of the old state, and need not wait for each other.
  template <typename Row>
  __device__ float advance(const Row& row) {
    const float decay = row.gates.at[0];
    Quad keys[kKeyQuads];
    Quad queries[kKeyQuads];
#pragma unroll
    for (int i = 0; i < kKeyQuads; ++i) keys[i] = row.key[quad_index(i)], queries[i] = row.query[quad_index(i)];
    const float own_delta = row.gates.at[1] * fmaf(-decay, times(keys), row.values[Deal::own_column()]);
    float deltas[kColumns];
#pragma unroll
    for (int c = 0; c < kColumns; ++c) deltas[c] = c == 0 ? own_delta : Deal::from_key_lane(own_delta, c);
    const float result = fmaf(row.overlap.at[0], own_delta, decay * times(queries));
#pragma unroll
    for (int i = 0; i < kColumns * kKeyQuads * 4; ++i) {
      float& element = quads[i / 4 / kKeyQuads][i / 4 % kKeyQuads].at[i % 4];
      element = fmaf(keys[i / 4 % kKeyQuads].at[i % 4], deltas[i / 4 / kKeyQuads], decay * element);
    }
    return result;
  }
};

/// A thread for each four channels. It reads the old tokens first, since a save may take their place.
__device__ void save_last_tokens(const DeltaCall& call, const StateRun& run, int first_thread, int threads) {
  const DeltaNet& layer = call.layer;
  wait_for_earlier_kernels();
  for (int channel = 4 * (first_thread + threadIdx.x); channel - 4 * threadIdx.x < layer.channels();
       channel += 4 * threads) {
    const bool exists = channel < layer.channels();
    const Quad older = exists ? channels_at(call, run, -2, channel) : Quad{};
    const Quad old = exists ? channels_at(call, run, -1, channel) : Quad{};
    for (int first = 0; first < run.rows; first += kWarp) {
      const int own = first + threadIdx.x % kWarp;
      const int32_t save = own < run.rows ? call.step.row_states[run.first_row + own].save : kNoSave;
      for (unsigned lanes = __ballot_sync(kAllLanes, save != kNoSave); lanes != 0; lanes &= lanes - 1) {
        const int lane = __ffs(static_cast<int>(lanes)) - 1;
        float* target = layer.last_tokens(__shfl_sync(kAllLanes, save, lane)) + channel;
        if (!exists) continue;
        Quad tokens[kEarlierTokens];
#pragma unroll
        for (int token = 0; token < kEarlierTokens; ++token) {
          const int offset = first + lane + 1 - kEarlierTokens + token;
          tokens[token] = offset >= 0 ? quad_at(call.in, run.first_row + offset, channel) : offset == -1 ? old : older;
        }
#pragma unroll
        for (int token = 0; token < kEarlierTokens; ++token)
          *reinterpret_cast<Quad*>(target + token * layer.channels()) = tokens[token];
      }
    }
  }
}

/// A block for some columns of one head in one run. A few more blocks save the convolution's tokens.
template <typename Deal>
__global__ void __launch_bounds__(kRecurrenceThreads) recurrence_kernel(const __grid_constant__ DeltaCall call) {
  constexpr int kBlockColumns = Deal::kBlockColumns;
  using Row = StagedRow<kBlockColumns>;
  __shared__ Row staged[2][kStagedRows];
  __shared__ int32_t saves[2][kStagedRows];
  const DeltaNet& layer = call.layer;
  let_next_kernel_start();
  if (blockIdx.y >= call.step.header->runs) return;
  const StateRun run = call.step.runs[blockIdx.y];
  const int head_blocks = ceil_div(layer.value_size, kBlockColumns);
  const int state_blocks = layer.value_heads.size() * head_blocks;
  if (blockIdx.x >= state_blocks) {
    save_last_tokens(call, run, (blockIdx.x - state_blocks) * blockDim.x, (gridDim.x - state_blocks) * blockDim.x);
    return;
  }

  const int head = blockIdx.x / head_blocks;
  const int first_column = blockIdx.x % head_blocks * kBlockColumns;
  const int own_column = first_column + Deal::own_column();
  const int key_start = layer.key_head_of(head) * DeltaNet::kKeyHeadFloats;
  const int value_start = layer.value_head_column(head);
  StatePart<Deal> state;
  if (run.state != kZeroState) {
    state.for_each_stored(layer, run.state, head, own_column, [](Quad& own, const Quad& stored) { own = stored; });
  }
  const auto stage = [&](int first) {
    constexpr int kUnits = sizeof(Row) / sizeof(Quad);
    constexpr int kKeyUnits = DeltaNet::kKeyHeadFloats / 4;
    const int rows = min(kStagedRows, run.rows - first);
    const int buffer = first / kStagedRows % 2;
    for (int unit = threadIdx.x; unit < kUnits; unit += blockDim.x) {
      const int column =
          unit < kKeyUnits
              ? key_start + 4 * unit
              : value_start + (unit == kKeyUnits ? layer.value_size
                                                 : min(first_column + 4 * (unit - kKeyUnits - 1), layer.value_size));
      for (int row = 0; row < rows; ++row) {
        copy_unit(shared_address(&staged[buffer][row]) + unit * sizeof(Quad),
                  &quad_at(layer.scratch, run.first_row + first + row, column));
      }
    }
    if (const int row = blockDim.x - 1 - threadIdx.x; row < rows)
      copy_word(shared_address(&saves[buffer][row]), &call.step.row_states[run.first_row + first + row].save);
    close_copy_group();
  };

  wait_for_earlier_kernels();
  stage(0);
  const bool stores = Deal::key_lane() < Deal::kColumns && own_column < layer.value_size;
  float* out = row_of<float>(layer.scratch, run.first_row) + value_start + own_column;
  for (int first = 0; first < run.rows; first += kStagedRows) {
    wait_for_copies<0>();
    __syncthreads();
    stage(first + kStagedRows);
    const int buffer = first / kStagedRows % 2;
    const int rows = min(kStagedRows, run.rows - first);
    const auto advance = [&](int row) {
      const float result = state.advance(staged[buffer][row]);
      if (stores) *out = result;
      out += layer.scratch.stride;
    };
    // Without a branch between them, one row's loads and results overlap the next row's arithmetic.
    if (rows == kStagedRows && __all_sync(kAllLanes, saves[buffer][threadIdx.x % kStagedRows] == kNoSave)) {
#pragma unroll 4
      for (int row = 0; row < kStagedRows; ++row) advance(row);
      continue;
    }
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      advance(row);
      if (saves[buffer][row] == kNoSave) continue;
      state.for_each_stored(layer, saves[buffer][row], head, own_column,
                            [](const Quad& own, Quad& stored) { stored = own; });
    }
  }
}

/// Blocks that start while an earlier kernel ends would crowd onto the first multiprocessors to be free. For long
/// runs each therefore takes so much shared memory that they spread evenly.
template <typename Deal>
void launch_recurrence(Stream& stream, const DeltaCall& call, int runs) {
  constexpr int kReservedBytes = 2048;  // for each block, by the driver and for its saves
  constexpr int kOwnBytes = 2 * kStagedRows * sizeof(StagedRow<Deal::kBlockColumns>) + kReservedBytes;
  const int state_blocks = call.layer.value_heads.size() * ceil_div(call.layer.value_size, Deal::kBlockColumns);
  const int token_blocks = ceil_div(call.layer.channels(), 4 * kRecurrenceThreads);
  const int share = static_cast<int>(stream.shared_bytes_per_multiprocessor()) /
                    ceil_div(state_blocks * runs, stream.multiprocessors());
  const size_t padding = std::is_same_v<Deal, LongRuns> ? std::max(share - kOwnBytes, 0) : 0;
  stream.launch(recurrence_kernel<Deal>, {dim3(state_blocks + token_blocks, runs), kRecurrenceThreads, padding}, call);
}

// ---- The gated norm

/// A warp for each head of a row. Lane l adds the squares of elements 4l to 4l + 3 of every 128.
__global__ void __launch_bounds__(kHeadWarps* kWarp) finish_kernel(const __grid_constant__ DeltaCall call) {
  constexpr int kPasses = kMaxDeltaValueSize / (4 * kWarp);
  const DeltaNet& layer = call.layer;
  const int row = blockIdx.y;
  const int head = blockIdx.x * kHeadWarps + threadIdx.x / kWarp;
  const auto column_at = [](int pass) { return 4 * (pass * kWarp + static_cast<int>(threadIdx.x % kWarp)); };
  let_next_kernel_start();
  if (row >= call.step.header->live_rows || head >= layer.value_heads.size()) return;
  Quad weights[kPasses];
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (column_at(pass) < layer.value_size) weights[pass] = quad_at(layer.norm_weight, 0, column_at(pass));
  }
  wait_for_earlier_kernels();

  Quad results[kPasses];
  Quad gates[kPasses];
  float squares = 0;
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (column_at(pass) >= layer.value_size) break;
    results[pass] = quad_at(layer.scratch, row, layer.value_head_column(head) + column_at(pass));
    gates[pass] = quad_at(call.in, row, layer.channels() + head * layer.value_size + column_at(pass));
    squares = dot(results[pass], results[pass], squares);
  }
  const float scale = 1.0F / sqrtf(reduce_lanes(squares, Sum{}) / static_cast<float>(layer.value_size) + layer.epsilon);
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (column_at(pass) >= layer.value_size) break;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      results[pass].at[i] = results[pass].at[i] * scale * weights[pass].at[i] * silu(gates[pass].at[i]);
    store_quad(call.out, row, head * layer.value_size + column_at(pass), results[pass]);
  }
}

}  // namespace

void delta_net(Stream& stream, const DeltaCall& call, int runs) {
  constexpr int kPromptWarpRows = 8;
  const DeltaNet& layer = call.layer;
  const int rows = call.in.rows;
  const int heads = layer.value_heads.size();
  const int warp_rows = rows > kPromptWarpRows * runs ? kPromptWarpRows : 1;
  stream.launch(
      prepare_kernel,
      {dim3(ceil_div(layer.key_heads.size() + heads, kHeadWarps), ceil_div(rows, warp_rows)), kHeadWarps * kWarp},
      {call, warp_rows});

  (warp_rows > 1 ? launch_recurrence<LongRuns> : launch_recurrence<ShortRuns>)(stream, call, runs);
  stream.launch(finish_kernel, {dim3(ceil_div(heads, kHeadWarps), rows), kHeadWarps * kWarp}, call);
}

}  // namespace lockstep::cuda
