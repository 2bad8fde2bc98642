#pragma once

#include "kernels/cuda/comm/slots.cuh"

/// How a thread block adds an update to a row of the residual stream, and normalises it.
namespace lockstep::cuda {

/// A thread holds a quad of columns from each pass over the row.
///
/// A norm's sums have one order, with or without a collective before it. Each of kRowThreads adds its own columns in
/// order, and butterflies add the lanes and then the warps. In a smaller block, a thread stands in for several.
template <int kBlockThreads, int kQuads>
struct HiddenRow {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kPasses = kQuads;
  static constexpr int kMostColumns = 4 * kThreads * kPasses;

  Quad values[kPasses];
  int columns;

  __device__ static int column_at(int pass) { return 4 * (pass * kThreads + threadIdx.x); }

  /// Zeros, for a null `row`.
  __device__ static HiddenRow of(const float* row, int columns) {
    HiddenRow own{.columns = columns};
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (row != nullptr && column_at(pass) < columns)
        own.values[pass] = load_quad(row, DType::Float32, column_at(pass));
    }
    return own;
  }

  __device__ float& operator[](int i) { return values[i / 4].at[i % 4]; }
  __device__ float operator[](int i) const { return values[i / 4].at[i % 4]; }

  template <typename Term>
  __device__ float mean_of(Term term) const {
    constexpr int kRoles = kRowThreads / kThreads;
    float sums[kRoles] = {};
#pragma unroll
    for (int i = 0; i < 4 * kPasses; ++i) {
      if (column_at(i / 4) + i % 4 < columns) sums[i / 4 % kRoles] += term((*this)[i]);
    }
    return reduce_block<kThreads>(sums, Sum{}) / static_cast<float>(columns);
  }
};

/// The row of the slots, or that of the slot `owner` if one spans all columns. Every load is on its way before the
/// first is used.
template <typename Row>
__device__ Row gathered_row(const Slots& slots, int row, int columns, int owner) {
  const auto source_at = [&](int pass, int element_bytes) {
    const int column = Row::column_at(pass) < columns ? Row::column_at(pass) : 0;
    const int tp_rank = slots.by_token ? owner : member_holding(slots, column);
    return slot_row(slots, tp_rank, row) + (column - columns_of(slots, tp_rank).begin) * element_bytes;
  };
  Row gathered{.columns = columns};
  if (slots.type == DType::Float32) {
#pragma unroll
    for (int pass = 0; pass < Row::kPasses; ++pass)
      gathered.values[pass] = *reinterpret_cast<const Quad*>(source_at(pass, sizeof(float)));
    return gathered;
  }
  uint2 bits[Row::kPasses];
#pragma unroll
  for (int pass = 0; pass < Row::kPasses; ++pass)
    bits[pass] = *reinterpret_cast<const uint2*>(source_at(pass, sizeof(uint16_t)));
#pragma unroll
  for (int pass = 0; pass < Row::kPasses; ++pass) gathered.values[pass] = widen_quad(bits[pass], slots.type);
  return gathered;
}

template <typename Row>
__device__ void add_normalized(const Unpacking& job, const Row& update, Row& hidden) {
  const auto gains = Row::of(row_of<float>(job.update_norm.weight, 0), hidden.columns);
  const float factor = job.scale.data != nullptr ? *row_of<float>(job.scale, 0) : 1.0F;
  const float scale = 1.0F / sqrtf(update.mean_of([](float x) { return x * x; }) + job.update_norm.epsilon);
#pragma unroll
  for (int i = 0; i < 4 * Row::kPasses; ++i) hidden[i] = fmaf(update[i] * scale, gains[i], hidden[i]) * factor;
}

template <typename Row>
__device__ void combine_and_normalize(const RecorderView& recorder_view, const Unpacking& job, int row) {
  const int columns = job.target.columns;
  const bool live = row < recorder_view.step.header->live_rows;
  const bool normalizes = job.normed.data != nullptr;
  const int owner =
      live && job.combine == Combine::Select ? member_holding(job.slots, recorder_view.step.rows[row].token) : 0;
  // A small block has no registers for the gains until the update is added.
  constexpr bool kLoadsAhead = Row::kThreads == kRowThreads;
  Row gains = Row::of(kLoadsAhead && normalizes ? row_of<float>(job.norm.weight, 0) : nullptr, columns);
  const bool has_update_norm = job.update_norm.weight.data != nullptr;
  if (has_update_norm && threadIdx.x == 0) prefetch_run_to_l2(job.update_norm.weight.data, columns / 4 * sizeof(Quad));

  wait_for_earlier_kernels();
  if (!live && job.combine != Combine::Keep) return;
  Row hidden =
      Row::of(job.restarts || job.combine == Combine::Select ? nullptr : row_of<float>(job.target, row), columns);
  if (job.combine != Combine::Keep) {
    const Row update = gathered_row<Row>(job.slots, row, columns, owner);
    if (has_update_norm) {
      add_normalized(job, update, hidden);
    } else {
#pragma unroll
      for (int i = 0; i < 4 * Row::kPasses; ++i)
        hidden[i] = job.combine == Combine::Add ? hidden[i] + update[i] : update[i];
    }
#pragma unroll
    for (int pass = 0; pass < Row::kPasses; ++pass)
      store_quad(job.target, row, Row::column_at(pass), hidden.values[pass]);
  }
  if (!normalizes) return;
  if (!kLoadsAhead) gains = Row::of(row_of<float>(job.norm.weight, 0), columns);

  const float mean = job.norm.kind == NormKind::Layer ? hidden.mean_of([](float x) { return x; }) : 0;
  const float variance = hidden.mean_of([mean](float x) { return (x - mean) * (x - mean); });
  const float scale = 1.0F / sqrtf(variance + job.norm.epsilon);
#pragma unroll
  for (int pass = 0; pass < Row::kPasses; ++pass) {
    const int column = Row::column_at(pass);
    if (column >= hidden.columns) continue;
    const Quad bias = job.norm.bias.data != nullptr ? load_quad(job.norm.bias.data, DType::Float32, column) : Quad{};
    Quad& quad = hidden.values[pass];
#pragma unroll
    for (int i = 0; i < 4; ++i) quad.at[i] = fmaf((quad.at[i] - mean) * scale, gains.values[pass].at[i], bias.at[i]);
    store_quad(job.normed, row, column, quad);
  }
}

}  // namespace lockstep::cuda
