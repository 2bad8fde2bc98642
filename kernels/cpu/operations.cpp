#include "kernels/cpu/operations.h"

#include <algorithm>
#include <stdexcept>
#include <utility>
#include <vector>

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

void CpuOperations::copy(MatrixView out, MatrixView in) {
  for (int row = 0; row < live_rows(*batch_, in.rows); ++row)
    kernels_.narrow(floats(in, row), out.row(row), out.type, in.columns);
}

void CpuOperations::select_last_rows(MatrixView out, MatrixView in) {
  int row = 0;
  int end = 0;
  for (const SequenceChunk& chunk : batch_->chunks) {
    end += static_cast<int>(chunk.tokens.size());
    convert(in.row(end - 1), in.type, out.row(row++), out.type, in.columns);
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
  const auto rows = static_cast<int>(batch_->chunks.size());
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
