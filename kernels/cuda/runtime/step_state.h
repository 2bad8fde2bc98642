#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/inference/backend/batch.h"
#include "kernels/cuda/runtime/stream.h"

namespace lockstep {
struct WorkLimits;
}  // namespace lockstep

namespace lockstep::cuda {

struct StepHeader {
  int64_t step;
  int first_record;           ///< The step's place in the recorder's ring.
  uint32_t first_collective;  ///< The low bits of its first collective's number.
  int live_rows;
  int logit_rows;  ///< The live ones.
  int first_chunk_rows;
  int decodes;
  int runs;
};

struct RowInfo {
  TokenId token;
  int position;
  int first_page;  ///< Where its sequence's page table starts in StepView::pages.
};

/// Up to kTileRows consecutive rows of one chunk.
struct PrefillTile {
  int first_row;
  int rows;
};

inline constexpr int kTileRows = 64;

/// Rows that a recurrent layer takes in turn: a chunk, and any that are chained to it.
struct StateRun {
  int first_row;
  int rows;
  int32_t state;  ///< See SequenceChunk.
};

struct RowState {
  int run;
  int32_t save;  ///< The slot for the state after this row, or kNoSave.
};

inline constexpr int32_t kNoSave = -1;

/// The batch as kernels see it. The addresses never change, so a recorded graph reads each step's own.
struct StepView {
  const StepHeader* header;
  const int* last_rows;    ///< Those that get logits.
  const int* decode_rows;  ///< Those that are a chunk by themselves.
  const PrefillTile* tiles;
  const StateRun* runs;
  const RowState* row_states;
  const RowInfo* rows;
  const int32_t* pages;
  const int32_t* window_pages;  ///< Each table starts where it does in `pages`.
};

/// Carries each batch to the device, in one copy, and another for the pages of windows.
class StepState {
 public:
  explicit StepState(const WorkLimits& limits);

  /// The previous step must have ended.
  void upload(const Batch& batch, int first_record, int64_t first_collective, Stream& stream);

  const StepView& view() const { return view_; }

  /// Grid sizes, which are the same for every batch of one bucket.
  int decode_slots() const { return decode_slots_; }
  int run_slots() const { return run_slots_; }
  int tiles() const { return tiles_; }
  int logit_rows() const { return logit_rows_; }
  bool chained() const { return chained_; }

 private:
  template <typename T>
  T* staged(const T* on_device) const;
  int stage_runs(const Batch& batch) const;
  void send(const void* start, const void* end, Stream& stream) const;

  HostMemory<std::byte> host_;
  DeviceMemory<std::byte> device_;
  StepView view_{};
  int decode_slots_ = 0;
  int run_slots_ = 0;
  int tiles_ = 0;
  int logit_rows_ = 0;
  bool chained_ = false;
};

}  // namespace lockstep::cuda
