#include "kernels/cuda/runtime/step_state.h"

#include <algorithm>

#include "engine/inference/backend/backend.h"

namespace lockstep::cuda {

StepState::StepState(const WorkLimits& limits) {
  int64_t bytes = 0;
  const auto reserve = [&](int64_t count, int64_t each) { return std::exchange(bytes, bytes + count * each); };
  const int64_t header = reserve(1, sizeof(StepHeader));
  const int64_t last_rows = reserve(limits.sequences, sizeof(int));
  const int64_t decode_rows = reserve(limits.sequences, sizeof(int));
  const int64_t tiles = reserve(limits.rows / kTileRows + limits.sequences, sizeof(PrefillTile));
  const int64_t rows = reserve(limits.rows, sizeof(RowInfo));
  const int64_t pages = reserve(int64_t{limits.sequences} * ceil_div(limits.context, kPageTokens), sizeof(int32_t));
  host_ = allocate_host<std::byte>(bytes);
  device_ = allocate_device<std::byte>(bytes);
  const std::byte* base = device_.get();
  view_ = {reinterpret_cast<const StepHeader*>(base + header), reinterpret_cast<const int*>(base + last_rows),
           reinterpret_cast<const int*>(base + decode_rows),   reinterpret_cast<const PrefillTile*>(base + tiles),
           reinterpret_cast<const RowInfo*>(base + rows),      reinterpret_cast<const int32_t*>(base + pages)};
}

template <typename T>
T* StepState::staged(const T* on_device) const {
  return reinterpret_cast<T*>(host_.get() + (reinterpret_cast<const std::byte*>(on_device) - device_.get()));
}

void StepState::upload(const Batch& batch, int first_record, int64_t first_collective, Stream& stream) {
  int rows = 0;
  int pages = 0;
  int decodes = 0;
  chained_ = batch.chained;
  tiles_ = 0;
  chunks_ = 0;
  for (const SequenceChunk& chunk : batch.chunks) {
    const int count = static_cast<int>(chunk.tokens.size());
    if (count == 1) {
      staged(view_.decode_rows)[decodes++] = rows;
    } else {
      for (int done = 0; done < count; done += kTileRows) {
        staged(view_.tiles)[tiles_++] = {rows + done, std::min(kTileRows, count - done)};
      }
    }
    for (int i = 0; i < count; ++i) staged(view_.rows)[rows++] = {chunk.tokens[i], chunk.first_position + i, pages};
    staged(view_.last_rows)[chunks_++] = rows - 1;
    const int used_pages = ceil_div(chunk.first_position + count, kPageTokens);
    std::copy_n(chunk.pages.begin(), used_pages, staged(view_.pages) + pages);
    pages += used_pages;
  }
  *staged(view_.header) = {batch.step, first_record, static_cast<uint32_t>(first_collective), rows, chunks_, decodes};
  decode_slots_ = batch.bucket > 0 ? batch.bucket : decodes;

  const auto bytes = reinterpret_cast<std::byte*>(staged(view_.pages) + pages) - host_.get();
  check(cudaMemcpyAsync(device_.get(), host_.get(), bytes, cudaMemcpyHostToDevice, stream.for_other_work()),
        "send a step to the GPU");
}

}  // namespace lockstep::cuda
