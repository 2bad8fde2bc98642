#include "kernels/cpu/operations.h"

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "kernels/cpu/recurrent/delta_net.h"
#include "kernels/cpu/rows.h"

namespace lockstep::cpu {

void CpuOperations::begin_step(const Batch& batch) {
  batch_ = &batch;
  fetches_ = {};
}

void CpuOperations::end_step() const {
  for (const std::optional<Fetch>& fetch : fetches_) {
    if (fetch) throw std::logic_error("A step ended without awaiting a fetch.");
  }
}

void CpuOperations::embed(MatrixView out, const Weight& table, Range vocabulary, float scale) {
  std::vector<float> values(padded_inputs(table));
  for_each_token(*batch_, [&](int row, TokenId token, int /*position*/) {
    if (vocabulary.contains(token)) {
      const int entry = token - vocabulary.begin;
      const float row_scale = table.scales ? floats(table.scales, 0)[entry] : 1;
      kernels_.dequantise_row(table, entry, values.data());
      for (float& value : values) value = value * row_scale * scale;
      kernels_.narrow(values.data(), out.row(row), out.type, out.columns);
    } else {
      std::fill_n(out.row(row), out.columns * size_of(out.type), std::byte{0});
    }
  });
}

void CpuOperations::add_positions(MatrixView hidden, MatrixView table) {
  for_each_token(*batch_, [&](int row, TokenId /*token*/, int position) {
    kernels_.add(table.row(position), table.type, floats(hidden, row), hidden.columns);
  });
}

void CpuOperations::normalize(MatrixView out, MatrixView hidden, const Norm& norm) {
  const int rows = live_rows(*batch_, hidden.rows);
  pool_.for_each(rows, int64_t{rows} * hidden.columns, [&](int row, int /*thread*/) {
    kernels_.normalize(floats(hidden, row), hidden.columns, norm, out.row(row), out.type);
  });
}

void CpuOperations::add_update(MatrixView update, const Residual& residual) { add_slices({&update, 1}, residual); }

void CpuOperations::add_slices(std::span<const MatrixView> slices, const Residual& residual) {
  const MatrixView& hidden = residual.hidden;
  const int rows = live_rows(*batch_, hidden.rows);
  pool_.for_each(rows, int64_t{rows} * hidden.columns, [&](int row, int /*thread*/) {
    thread_local std::vector<float> update;
    update.resize(hidden.columns);
    for (float* next = update.data(); const MatrixView& slice : slices) {
      kernels_.widen(slice.row(row), slice.type, next, slice.columns);
      next += slice.columns;
    }
    if (residual.update_norm != nullptr) {
      kernels_.normalize(update.data(), hidden.columns, *residual.update_norm, update.data(), DType::Float32);
    }
    const std::span sums(floats(hidden, row), hidden.columns);
    if (residual.restarts) std::ranges::fill(sums, 0.0F);
    kernels_.add(update.data(), DType::Float32, sums.data(), hidden.columns);
    if (!residual.scale) return;
    for (float& sum : sums) sum *= *floats(residual.scale, 0);
  });
  if (residual.norm != nullptr) normalize(residual.normed, hidden, *residual.norm);
}

void CpuOperations::copy(MatrixView out, MatrixView in) {
  for (int row = 0; row < live_rows(*batch_, in.rows); ++row)
    kernels_.narrow(floats(in, row), out.row(row), out.type, in.columns);
}

void CpuOperations::select_last_rows(MatrixView out, MatrixView in) {
  int row = 0;
  int end = 0;
  for (const SequenceChunk& chunk : batch_->chunks) {
    end += static_cast<int>(chunk.tokens.size());
    for (int source = end - chunk.logit_rows; source < end; ++source) {
      convert(in.row(source), in.type, out.row(row++), out.type, in.columns);
    }
  }
}

void CpuOperations::linear(MatrixView out, MatrixView in, const Linear& linear) {
  const int rows = live_rows(*batch_, in.rows);
  gemm_.run(out.first_rows(rows), in.first_rows(rows), linear);
}

void CpuOperations::finish_linear(MatrixView out, const LinearTerms& value, const LinearTerms& gate,
                                  Activation activation) {
  const int rows = live_rows(*batch_, out.rows);
  pool_.for_each(rows, kInspectionCost * rows * out.columns,
                 [&](int row, int /*thread*/) { kernels_.finish_linear(out, row, value, gate, activation); });
}

void CpuOperations::attention(MatrixView out, MatrixView qkv, const Attention& attention) {
  attention_.run(*batch_, out, qkv, attention);
}

void CpuOperations::apply_gate(MatrixView values, MatrixView gate) {
  const int rows = live_rows(*batch_, values.rows);
  pool_.for_each(rows, kInspectionCost * rows * values.columns, [&](int row, int /*thread*/) {
    std::vector<float> factors(floats(gate, row), floats(gate, row) + values.columns);
    std::vector<float> products(values.columns);
    kernels_.sigmoid(factors.data(), values.columns);
    kernels_.widen(values.row(row), values.type, products.data(), values.columns);
    std::ranges::transform(products, factors, products.begin(), std::multiplies());
    kernels_.narrow(products.data(), values.row(row), values.type, values.columns);
  });
}

void CpuOperations::delta_net(MatrixView out, MatrixView in, const DeltaNet& layer) {
  run_delta_net(kernels_, pool_, *batch_, out, in, layer);
}

void CpuOperations::route(MatrixView logits, const Routing& routing) {
  experts_.route(logits.first_rows(live_rows(*batch_, logits.rows)), routing);
}

void CpuOperations::expert_linear(MatrixView out, MatrixView in, const ExpertLinear& layer, const Routing& routing) {
  experts_.linear(out, in, layer, routing);
}

void CpuOperations::combine_experts(MatrixView out, MatrixView pairs, const Routing& routing) {
  experts_.combine(out.first_rows(live_rows(*batch_, out.rows)), pairs, routing);
}

// tanh(x) is 2 sigmoid(2x) - 1.
void CpuOperations::soft_cap(MatrixView logits, float cap) {
  const int rows = batch_->live_logit_rows();
  pool_.for_each(rows, kInspectionCost * rows * logits.columns, [&](int row, int /*thread*/) {
    const std::span values(floats(logits, row), logits.columns);
    for (float& value : values) value = 2 * value / cap;
    kernels_.sigmoid(values.data(), logits.columns);
    for (float& value : values) value = cap * (2 * value - 1);
  });
}

// No CPU job needs to offload, so this is as unforgiving as the contract allows, for tests: a target holds NaN until
// its fetch is awaited.
void CpuOperations::fetch(int slot, void* target, const void* source, int64_t bytes) {
  if (fetches_.at(slot)) throw std::logic_error("A fetch was started in a slot that is in use.");
  fetches_[slot] = {target, source, bytes};
  std::fill_n(static_cast<std::byte*>(target), bytes, std::byte{0xFF});
}

void CpuOperations::await_fetch(int slot) {
  const std::optional<Fetch> fetch = std::exchange(fetches_.at(slot), std::nullopt);
  if (!fetch) throw std::logic_error("A fetch was awaited that had not been started.");
  std::copy_n(static_cast<const std::byte*>(fetch->source), fetch->bytes, static_cast<std::byte*>(fetch->target));
}

void CpuOperations::reduce_logits(MatrixView logits) {
  const int rows = batch_->live_logit_rows();
  const int parts_per_row = ceil_div(logits.columns, kLogitPartColumns);
  std::vector<LogitPart> parts(static_cast<size_t>(rows) * parts_per_row);
  pool_.for_each(rows * parts_per_row, kInspectionCost * rows * logits.columns, [&](int index, int /*thread*/) {
    const int first = index % parts_per_row * kLogitPartColumns;
    const int count = std::min(kLogitPartColumns, logits.columns - first);
    const float* values = floats(logits, index / parts_per_row) + first;
    const Inspection seen = inspect(values, DType::Float32, {first, first + count});
    LogitPart& part = parts[index];
    part.digest = seen.digest;
    part.finite = seen.finite ? 1 : 0;
    kernels_.reduce_logits(values, count, part);
    const float* best = seen.finite ? std::find(values, values + count, part.maximum) : values;
    part.best_token = first + static_cast<TokenId>(best - values);
  });
  summaries_.clear();
  for (size_t first = 0; first < parts.size(); first += parts_per_row) {
    summaries_.push_back(merge_parts(std::span(parts).subspan(first, parts_per_row)));
  }
}

}  // namespace lockstep::cpu
