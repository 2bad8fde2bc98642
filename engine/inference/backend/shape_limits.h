#pragma once

#include "engine/diagnosis/recorder/recorder_layout.h"

/// The largest shapes that a rank can run, beside kMaxHeadSize and kMaxStageGpus. The planner refuses a job beyond
/// them, and the code that has each limit asserts that it reaches this far.
namespace lockstep {

/// The recorder holds a step's collectives: four for each layer, and one at each end of the stage.
inline constexpr int kMaxStageLayers = (kRecorderCapacity / 2 - 2) / 4;

/// A block holds a whole row in registers to normalise it.
inline constexpr int kMaxGpuHiddenSize = 16384;

/// Of a linear layer in a 16-bit type, whose GEMM has a warp for each segment of inputs. A gate takes as many again.
inline constexpr int kMaxGpuLinearInputs = 65536;

/// The sampler's scratch holds two scores for each token.
inline constexpr int kMaxGpuVocabulary = 4'000'000;

}  // namespace lockstep
