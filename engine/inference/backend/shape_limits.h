#pragma once

/// The largest shapes that a rank can run, beside kMaxHeadSize and kMaxStageGpus. The planner refuses a job beyond
/// them, and the code that has each limit asserts that it reaches this far.
namespace lockstep {

/// A thread block holds a whole row in registers to normalise it.
inline constexpr int kMaxGpuHiddenSize = 16384;

/// Of a linear layer in a 16-bit type, whose GEMM has a warp for each segment of inputs. A gate takes as many again.
inline constexpr int kMaxGpuLinearInputs = 65536;

/// The sampler's scratch holds two scores for each token.
inline constexpr int kMaxGpuVocabulary = 4'000'000;

}  // namespace lockstep
