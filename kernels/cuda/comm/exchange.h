#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/api/topology.h"
#include "engine/diagnosis/recorder/recorder_layout.h"
#include "engine/inference/backend/operations.h"
#include "kernels/cuda/runtime/step_state.h"

/// The kernels on either side of a collective. They are what writes the flight recorder on a GPU.
namespace lockstep::cuda {

/// What a step's collectives add up on the device, until publish_digests() moves it to the recorder.
struct DigestAccumulator {
  unsigned long long digest;
  uint32_t check;
};

struct RecorderView {
  StepView step;
  Record* ring;                     ///< The recorder's, in host memory.
  DigestAccumulator* accumulators;  ///< One for each collective of the step; zero between steps.
  uint32_t* faulted;                ///< The sticky fault word.
};

/// A Gather, or a transfer between stages, as kernels see it.
struct Slots {
  std::byte* data = nullptr;  ///< Null stands for no collective.
  DType type = DType::Float32;
  int64_t row_bytes = 0;
  int rows = 0;
  int columns = 0;
  int record = 0;        ///< The collective's place in its step.
  int first_sender = 0;  ///< The job rank of slot 0.
  bool has_trailers = false;
  bool of_logits = false;  ///< See Gather.
  int token_rows = 1;
  bool by_token = false;  ///< Every slot spans all columns, and `bounds` cut the vocabulary instead.
  bool recorded = true;   ///< Otherwise it gets no marks, digest or checks, and is not copied.
  int tp_size = 1;
  int bounds[kMaxStageGpus + 1] = {};  ///< Slot m holds columns bounds[m] to bounds[m + 1].
};

enum class Combine : uint8_t {
  Copy,  ///< Into `target`, if there is one, as it is.
  Add,   ///< To the float32 `target`.
  Select,
  Keep,  ///< No slots: `target` is only normalised.
};

struct Unpacking {
  Slots slots;
  Combine combine = Combine::Copy;
  MatrixView target;
  Norm norm;
  MatrixView normed;  ///< None for no norm.
  Norm update_norm;   ///< If it has a weight. See Residual, also for these two.
  MatrixView scale;
  bool restarts = false;

  /// An earlier collective of a one-rank stage. It needed no kernel, so this one digests and marks it on the side.
  Slots passed;
};

/// Adds the update in `slots`.
Unpacking adding(const Slots& slots, const Residual& residual);

/// Stamps `entered`, and writes the trailers of one slot.
void write_trailers(Stream& stream, const RecorderView& recorder_view, const Slots& slots, int tp_rank);

/// For a rank that has nothing to send.
void mark_entered(Stream& stream, const RecorderView& recorder_view, int record);

/// Stamps `left`, checks and digests the slots, and combines them.
void unpack(Stream& stream, const RecorderView& recorder_view, const Unpacking& unpacking);

void publish_digests(Stream& stream, const RecorderView& recorder_view, int collectives);

}  // namespace lockstep::cuda
