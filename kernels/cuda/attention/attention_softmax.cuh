#pragma once

#include <cmath>

#include "engine/inference/backend/operations.h"
#include "kernels/cuda/primitives/device_math.cuh"

/// The online softmax that all attention kernels share.
namespace lockstep::cuda {

/// Scores are kept in units of log2.
__device__ inline float score_factor(const Attention& layer) { return layer.scale * 1.44269504089F; }

/// How the weighted sums over two runs of keys become one.
struct Blend {
  float earlier;
  float later;

  __device__ float operator()(float earlier_sum, float later_sum) const {
    return fmaf(later_sum, later, earlier_sum * earlier);
  }
};

/// A query's softmax over a run of keys. Appending an empty run changes nothing, and neither does appending to one.
///
/// The shift follows the greatest score only when that leaves it far behind, so that sums seldom need rescaling.
struct Softmax {
  /// How far a score may exceed the shift. Weights are rounded to the job's type, and float16 holds 2 to this power.
  static constexpr float kHeadroom = 12;

  float shift = -INFINITY;
  float weight = 0;  ///< The sum of 2^(score - shift).

  /// Before the first key: the local head's sink, or nothing.
  __device__ static Softmax start(const Attention& layer, int head) {
    if (layer.sinks.data == nullptr) return {};
    return {row_of<float>(layer.sinks, 0)[head] * 1.44269504089F, 1};
  }

  __device__ bool lacks_room_for(float score) const { return score > shift + kHeadroom; }

  /// Comes before the weights of keys with this greatest score. Returns the factor for add(), and for the sums so far.
  __device__ float make_room(float greatest) {
    const bool rises = lacks_room_for(greatest);
    const float factor = rises ? power_of_two(shift - greatest) : 1.0F;
    shift = rises ? greatest : shift;
    return factor;
  }

  __device__ void add(float factor, float later_weight) { weight = fmaf(weight, factor, later_weight); }

  __device__ Blend append(const Softmax& later) {
    const float earlier = make_room(later.shift);
    const Blend blend{earlier, later.shift == shift ? 1.0F : power_of_two(later.shift - shift)};
    weight = blend(weight, later.weight);
    return blend;
  }

  /// Adding zero hides the one trace that an empty run leaves: the sign of a zero.
  __device__ float finish(float sum) const { return sum * __frcp_rn(weight) + 0.0F; }
};

}  // namespace lockstep::cuda
