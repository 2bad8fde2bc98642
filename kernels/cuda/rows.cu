#include <cmath>

#include "engine/inference/backend/random_weight.h"
#include "kernels/cuda/primitives/device_math.cuh"
#include "kernels/cuda/quantised/element.cuh"
#include "kernels/cuda/rows.h"

namespace lockstep::cuda {
namespace {

constexpr int kThreads = 256;

/// Sets every element of `out` to `value(row, column)`.
template <typename Value>
struct Fill {
  MatrixView out;
  Value value;
};

template <typename Value, int kBlockColumns>
__global__ void __launch_bounds__(kThreads) fill_kernel(const __grid_constant__ Fill<Value> args) {
  pdl_wait();
  const int row = blockIdx.x;
#pragma unroll
  for (int offset = 0; offset < kBlockColumns; offset += kThreads) {
    const int column = blockIdx.y * kBlockColumns + offset + threadIdx.x;
    if (column < args.out.columns) store(args.out, row, column, args.value(row, column));
  }
}

/// A thread's elements wait for each other, so with few rows it has only one.
template <typename Value>
void fill(Stream& stream, MatrixView out, Value value) {
  constexpr int kFewRows = 16;
  const int block_columns = out.rows <= kFewRows ? kThreads : 4 * kThreads;
  stream.launch(block_columns == kThreads ? fill_kernel<Value, kThreads> : fill_kernel<Value, 4 * kThreads>,
                {dim3(out.rows, ceil_div(out.columns, block_columns)), kThreads}, {out, value});
}

struct Embedded {
  StepView step;
  Weight table;
  Range vocabulary;
  float scale;

  __device__ float operator()(int row, int column) const {
    if (row >= step.header->live_rows || !vocabulary.contains(step.rows[row].token)) return 0;
    const int entry = step.rows[row].token - vocabulary.begin;
    const float value = table.quantisation ? quantised_weight(table, entry, column) : load(table.values, entry, column);
    return scale * (table.scales.data != nullptr ? value * load(table.scales, 0, entry) : value);
  }
};

struct WithPosition {
  StepView step;
  MatrixView hidden;
  MatrixView table;

  __device__ float operator()(int row, int column) const {
    if (row >= step.header->live_rows) return 0;
    return load(hidden, row, column) + load(table, step.rows[row].position, column);
  }
};

struct LastRow {
  StepView step;
  MatrixView in;

  __device__ float operator()(int row, int column) const {
    return row < step.header->logit_rows ? load(in, step.last_rows[row], column) : 0;
  }
};

struct Copied {
  MatrixView in;

  __device__ float operator()(int row, int column) const { return load(in, row, column); }
};

struct Gated {
  MatrixView values;
  MatrixView gate;

  __device__ float operator()(int row, int column) const {
    return load(values, row, column) * sigmoid(load(gate, row, column));
  }
};

struct SoftCapped {
  MatrixView logits;
  float cap;

  __device__ float operator()(int row, int column) const { return cap * tanhf(load(logits, row, column) / cap); }
};

struct Random {
  uint64_t key;
  int first_row;
  float centre;
  float spread;

  __device__ float operator()(int row, int column) const {
    return random_weight(key, first_row + row, column, centre, spread);
  }
};

struct SummaryArguments {
  StepView step;
  MatrixView logits;
  LogitPart* parts;
};

__global__ void __launch_bounds__(kThreads) summary_kernel(const __grid_constant__ SummaryArguments args) {
  constexpr int kPerThread = kLogitPartColumns / kThreads;
  pdl_wait();
  if (blockIdx.y >= args.step.header->logit_rows) return;

  const int first = blockIdx.x * kLogitPartColumns + threadIdx.x;
  float values[kPerThread];
  float maximum = -INFINITY;
  uint64_t digest = 0;
  bool finite = true;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int column = first + i * kThreads;
    const bool inside = column < args.logits.columns;
    values[i] = inside ? row_of<float>(args.logits, blockIdx.y)[column] : -INFINITY;
    maximum = fmaxf(maximum, values[i]);
    if (inside) digest += digest_term(column, __float_as_uint(values[i]));
    finite = finite && (!inside || isfinite(values[i]));
  }
  maximum = reduce_block<kThreads>(maximum, Maximum{});

  float exp_sum = 0;
  int best = args.logits.columns;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    exp_sum += expf(values[i] - maximum);
    if (values[i] == maximum) best = min(best, first + i * kThreads);
  }
  const LogitPart part{reduce_block<kThreads>(digest, Sum{}), maximum, reduce_block<kThreads>(exp_sum, Sum{}),
                       -reduce_block<kThreads>(-best, Maximum{}), __syncthreads_and(finite) != 0 ? 1U : 0U};
  if (threadIdx.x == 0) args.parts[blockIdx.y * gridDim.x + blockIdx.x] = part;
}

struct DigestArguments {
  MatrixView matrix;
  unsigned long long* total;
};

__global__ void __launch_bounds__(kThreads) digest_kernel(const __grid_constant__ DigestArguments args) {
  wait_for_earlier_kernels();
  uint64_t digest = 0;
  for (int column = threadIdx.x; column < args.matrix.columns; column += kThreads) {
    digest += digest_term(column, row_of<uint32_t>(args.matrix, blockIdx.x)[column]);
  }
  digest = reduce_block<kThreads>(digest, Sum{});
  if (threadIdx.x == 0) atomicAdd(args.total, hash_combine(blockIdx.x, digest));
}

}  // namespace

void embed(Stream& stream, const StepView& step, MatrixView out, const Weight& table, Range vocabulary, float scale) {
  fill(stream, out, Embedded{step, table, vocabulary, scale});
}

void add_positions(Stream& stream, const StepView& step, MatrixView hidden, MatrixView table) {
  fill(stream, hidden, WithPosition{step, hidden, table});
}

void select_last_rows(Stream& stream, const StepView& step, MatrixView out, MatrixView in) {
  fill(stream, out, LastRow{step, in});
}

void copy_rows(Stream& stream, MatrixView out, MatrixView in) { fill(stream, out, Copied{in}); }

void apply_gate(Stream& stream, MatrixView values, MatrixView gate) { fill(stream, values, Gated{values, gate}); }

void soft_cap(Stream& stream, MatrixView logits, float cap) { fill(stream, logits, SoftCapped{logits, cap}); }

void fill_random(Stream& stream, MatrixView out, uint64_t key, int first_row, float centre, float spread) {
  fill(stream, out, Random{key, first_row, centre, spread});
  stream.synchronize();  // later kernels read weights without waiting
}

void reduce_logits(Stream& stream, const StepView& step, MatrixView logits, LogitPart* parts) {
  stream.launch(summary_kernel, {dim3(ceil_div(logits.columns, kLogitPartColumns), logits.rows), kThreads},
                {step, logits, parts});
}

uint64_t digest_of(Stream& stream, MatrixView matrix) {
  const auto total = allocate_device<unsigned long long>(1);
  stream.launch(digest_kernel, {dim3(matrix.rows), kThreads}, {matrix, total.get()});
  stream.synchronize();
  uint64_t digest = 0;
  copy_and_wait(&digest, total.get(), sizeof digest);
  return digest;
}

}  // namespace lockstep::cuda
