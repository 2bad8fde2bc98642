#include "kernels/cpu/operations.h"

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <utility>

#include "kernels/cpu/rows.h"

namespace lockstep::cpu {
namespace {

constexpr size_t kCacheLineBytes = 64;

}  // namespace

void CpuOperations::begin_step(const Batch& batch) {
  batch_ = &batch;
  fetches_ = {};
}

void CpuOperations::end_step() const {
  for (const std::optional<Fetch>& fetch : fetches_) {
    if (fetch) throw std::logic_error("A step ended without awaiting a fetch.");
  }
}

void CpuOperations::embed(MatrixView out, MatrixView table, Range vocabulary) {
  for_each_token(*batch_, [&](int row, TokenId token, int /*position*/) {
    if (vocabulary.contains(token)) {
      convert(table.row(token - vocabulary.begin), table.type, out.row(row), out.type, out.columns);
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
  for (const Segment& segment : batch_->segments) {
    end += static_cast<int>(segment.tokens.size());
    convert(in.row(end - 1), in.type, out.row(row++), out.type, in.columns);
  }
}

// A float32 copy whose rows start on cache lines. The spare line in each keeps rows out of one another's cache sets.
MatrixView CpuOperations::widened(MatrixView in) {
  const int padded = round_up(in.columns, kTile);
  const int stride = padded + kTile;
  widened_.resize(std::max(widened_.size(), (static_cast<size_t>(in.rows) * stride) + kCacheLineBytes / sizeof(float)));
  void* start = widened_.data();
  size_t room = widened_.size() * sizeof(float);
  const MatrixView wide{std::align(kCacheLineBytes, 1, start, room), DType::Float32, in.rows, in.columns, stride};
  pool_.for_each(in.rows, int64_t{in.rows} * padded, [&](int row, int /*thread*/) {
    kernels_.widen(in.row(row), in.type, floats(wide, row), in.columns);
    std::fill(floats(wide, row) + in.columns, floats(wide, row) + padded, 0.0F);
  });
  return wide;
}

void CpuOperations::project(MatrixView out, MatrixView in, const Linear& linear) {
  if (out.columns == 0) return;
  const MatrixView wide = widened(in.first_rows(live_rows(*batch_, in.rows)));
  const int tiles = ceil_div(out.columns, kTile);
  const int blocks = ceil_div(wide.rows, kProductRows);
  const int64_t elements = int64_t{wide.rows} * out.columns * in.columns * (linear.gate ? 2 : 1);
  pool_.for_each(blocks * tiles, elements, [&](int task, int /*thread*/) {
    const int first_row = task / tiles * kProductRows;
    const Range rows{first_row, std::min(first_row + kProductRows, wide.rows)};
    kernels_.project(out.sub_rows(rows), wide.sub_rows(rows), linear, task % tiles * kTile);
  });
}

void CpuOperations::attend(MatrixView out, MatrixView qkv, const Attention& attention) {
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

void CpuOperations::summarize(MatrixView logits) {
  const auto rows = static_cast<int>(batch_->segments.size());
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
