#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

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
  int page_runs;
  int runs;
};

struct RowInfo {
  TokenId token;
  int position;
  int first_page;  ///< Where its sequence's page table starts in StepView::pages.
};

/// A row that is a chunk by itself.
struct DecodeRow {
  int row;
  RowInfo info;
  int shared_length;  ///< Of its first keys, to which a tile attends for it in a layer without a window.
};

/// Up to kTileRows queries that attend to the same keys: consecutive rows of one chunk, or decode rows that share a
/// prefix. Those see all of it, and their result is left unfinished.
struct PrefillTile {
  int first_row;  ///< For a shared prefix, it counts in StepView::decode_rows.
  int rows;       ///< None in a recorded step's spare tiles.
  int first_page;
  int first_position;  ///< The last key that its first query sees,
  int last_position;   ///< and its last query.
  bool is_shared_prefix;
};

inline constexpr int kTileRows = 64;

/// Consecutive rows whose keys and values go into one page.
struct PageRun {
  int first_row;
  int rows;
};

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
  const int* last_rows;  ///< Those that get logits.
  const DecodeRow* decode_rows;
  const PrefillTile* tiles;  ///< Those of shared prefixes come last.
  const PageRun* page_runs;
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

  /// Grid sizes, which are the same for all batches of one bucket that agree in chained() and shares_prefixes().
  int decode_slots() const { return decode_slots_; }
  int run_slots() const { return run_slots_; }
  int page_run_slots() const { return page_run_slots_; }
  int chunk_tiles() const { return chunk_tiles_; }
  int tiles() const { return tiles_; }
  int logit_rows() const { return logit_rows_; }
  bool chained() const { return chained_; }
  bool shares_prefixes() const { return tiles_ > chunk_tiles_; }

  /// Whether decode rows are among the page runs. Otherwise the kernel that attends for them also stores them.
  bool stores_decode_rows() const { return chained_ || is_float32_; }

 private:
  template <typename T>
  T* staged(const T* on_device) const;
  int stage_runs(const Batch& batch) const;
  int stage_page_runs(const Batch& batch) const;
  int stage_decodes(const Batch& batch, std::span<const int> first_rows);
  void send(const void* start, const void* end, Stream& stream) const;

  bool is_float32_;
  int fewest_sharers_;
  HostMemory<std::byte> host_;
  DeviceMemory<std::byte> device_;
  StepView view_{};
  int decode_slots_ = 0;
  int run_slots_ = 0;
  int page_run_slots_ = 0;
  int chunk_tiles_ = 0;
  int tiles_ = 0;
  int logit_rows_ = 0;
  bool chained_ = false;
};

}  // namespace lockstep::cuda
