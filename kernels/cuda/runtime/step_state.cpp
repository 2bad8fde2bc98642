#include "kernels/cuda/runtime/step_state.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "engine/inference/backend/footprint.h"
#include "engine/inference/backend/shared_prefixes.h"

namespace lockstep::cuda {
namespace {

constexpr int kFewestSharers = 16;

/// A tile goes through its keys alone, so it wins only against rows that keep the GPU busy. float32 has no tiles.
int fewest_sharers(const WorkLimits& limits) {
  constexpr int kBusyHeads = 512;
  if (limits.type == DType::Float32 || limits.query_heads == 0) return std::numeric_limits<int>::max();
  return std::clamp(kBusyHeads / limits.query_heads, kFewestSharers, kTileRows);
}

}  // namespace

StepState::StepState(const WorkLimits& limits)
    : is_float32_(limits.type == DType::Float32), fewest_sharers_(fewest_sharers(limits)) {
  const int64_t pages = int64_t{limits.sequences} * ceil_div(limits.context, kPageTokens);
  const auto lay_out = [&](const std::byte* base) {
    int64_t bytes = 0;
    const auto reserve = [&]<typename T>(const T*& array, int64_t count) {
      if (base != nullptr) array = reinterpret_cast<const T*>(base + bytes);
      bytes += count * int64_t{sizeof(T)};
    };
    reserve(view_.header, 1);
    reserve(view_.last_rows, limits.sequences);
    reserve(view_.decode_rows, limits.sequences);
    reserve(view_.tiles, limits.rows / kTileRows + limits.sequences);
    reserve(view_.page_runs, limits.rows / kPageTokens + 2 * limits.sequences);
    reserve(view_.runs, limits.sequences);
    reserve(view_.row_states, limits.rows);
    reserve(view_.rows, limits.rows);
    reserve(view_.pages, pages);
    reserve(view_.window_pages, pages);
    return bytes;
  };
  host_ = allocate_host<std::byte>(lay_out(nullptr));
  device_ = allocate_device<std::byte>(lay_out(nullptr));
  lay_out(device_.get());
}

template <typename T>
T* StepState::staged(const T* on_device) const {
  return reinterpret_cast<T*>(host_.get() + (reinterpret_cast<const std::byte*>(on_device) - device_.get()));
}

/// Returns their number.
int StepState::stage_runs(const Batch& batch) const {
  int runs = 0;
  int rows = 0;
  std::optional<int32_t> last_save;
  for (const SequenceChunk& chunk : batch.chunks) {
    if (chunk.saves.empty()) return 0;
    const int count = static_cast<int>(chunk.tokens.size());
    if (!batch.chained || chunk.state != last_save) staged(view_.runs)[runs++] = {rows, 0, chunk.state};
    staged(view_.runs)[runs - 1].rows += count;
    RowState* own = staged(view_.row_states) + std::exchange(rows, rows + count);
    std::fill_n(own, count, RowState{runs - 1, kNoSave});
    for (const StateSave& save : chunk.saves) own[save.length - chunk.first_position - 1].save = save.slot;
    last_save = chunk.saves.back().slot;
  }
  return runs;
}

/// Returns their number.
int StepState::stage_page_runs(const Batch& batch) const {
  int runs = 0;
  int first_row = 0;
  for (const SequenceChunk& chunk : batch.chunks) {
    const int count = static_cast<int>(chunk.tokens.size());
    for (int done = count > 1 || stores_decode_rows() ? 0 : 1; done < count;) {
      const int rows = std::min(count - done, kPageTokens - (chunk.first_position + done) % kPageTokens);
      staged(view_.page_runs)[runs++] = {first_row + done, rows};
      done += rows;
    }
    first_row += count;
  }
  return runs;
}

/// Lists the decode rows, and adds tiles for the prefixes that they share. Returns their number.
int StepState::stage_decodes(const Batch& batch, std::span<const int> first_rows) {
  const auto [order, groups] = find_shared_prefixes(batch.chunks, footprint::kKvSplitTokens, fewest_sharers_);
  DecodeRow* decodes = staged(view_.decode_rows);
  for (size_t place = 0; place < order.size(); ++place) {
    const int row = first_rows[order[place]];
    decodes[place] = {row, staged(view_.rows)[row], 0};
  }
  PrefillTile* tiles = staged(view_.tiles);
  for (const auto& [members, length] : groups) {
    for (int place = members.begin; place < members.end; ++place) decodes[place].shared_length = length;
    const int first_page = decodes[members.begin].info.first_page;
    for (int first = members.begin; first < members.end; first += kTileRows)
      tiles[tiles_++] = {first, std::min(kTileRows, members.end - first), first_page, length - 1, length - 1, true};
  }
  while (!groups.empty() && tiles_ < batch.bucket / kFewestSharers) tiles[tiles_++] = {};
  return static_cast<int>(order.size());
}

/// Both addresses are the device's.
void StepState::send(const void* start, const void* end, Stream& stream) const {
  const auto* first = static_cast<const std::byte*>(start);
  check(cudaMemcpyAsync(device_.get() + (first - device_.get()), staged(first),
                        static_cast<const std::byte*>(end) - first, cudaMemcpyHostToDevice, stream.for_other_work()),
        "send a step to the GPU");
}

void StepState::upload(const Batch& batch, int first_record, int64_t first_collective, Stream& stream) {
  int rows = 0;
  int pages = 0;
  std::vector<int> first_rows;
  bool has_windows = false;
  chained_ = batch.chained;
  tiles_ = 0;
  logit_rows_ = 0;
  for (const SequenceChunk& chunk : batch.chunks) {
    const int count = static_cast<int>(chunk.tokens.size());
    first_rows.push_back(rows);
    for (int done = 0; count > 1 && done < count; done += kTileRows) {
      const int tile_rows = std::min(kTileRows, count - done);
      const int position = chunk.first_position + done;
      staged(view_.tiles)[tiles_++] = {rows + done, tile_rows, pages, position, position + tile_rows - 1, false};
    }
    for (int i = 0; i < count; ++i) staged(view_.rows)[rows++] = {chunk.tokens[i], chunk.first_position + i, pages};
    for (int row = rows - chunk.logit_rows; row < rows; ++row) staged(view_.last_rows)[logit_rows_++] = row;
    const int used_pages = ceil_div(chunk.first_position + count, kPageTokens);
    std::copy_n(chunk.pages.begin(), used_pages, staged(view_.pages) + pages);
    has_windows = !chunk.window_pages.empty();
    if (has_windows) std::copy_n(chunk.window_pages.begin(), used_pages, staged(view_.window_pages) + pages);
    pages += used_pages;
  }
  chunk_tiles_ = tiles_;
  const int decodes = stage_decodes(batch, first_rows);
  const int page_runs = stage_page_runs(batch);
  const int runs = stage_runs(batch);
  *staged(view_.header) = {
      .step = batch.step,
      .first_record = first_record,
      .first_collective = static_cast<uint32_t>(first_collective),
      .live_rows = rows,
      .logit_rows = logit_rows_,
      .first_chunk_rows = batch.chunks.empty() ? 0 : static_cast<int>(batch.chunks.front().tokens.size()),
      .decodes = decodes,
      .page_runs = page_runs,
      .runs = runs};
  decode_slots_ = batch.bucket > 0 ? batch.bucket : decodes;
  run_slots_ = batch.bucket > 0 ? batch.bucket : runs;
  page_run_slots_ = batch.bucket > 0 && stores_decode_rows() ? batch.bucket : page_runs;

  send(view_.header, view_.pages + pages, stream);
  if (has_windows) send(view_.window_pages, view_.window_pages + pages, stream);
}

}  // namespace lockstep::cuda
