#pragma once

#include "engine/inference/backend/operations.h"
#include "kernels/cuda/runtime/step_state.h"

namespace lockstep::cuda {

/// Some pairs of one expert, which go through its weights together.
struct alignas(16) ExpertTile {
  int expert;
  int first;  ///< In Routes::lists.
  int rows;
};

/// Routing::memory. Where a pair lies in its expert's list varies from run to run, and changes none of its bits.
struct Routes {
  int* tile_count;
  int* arrivals;  ///< Zero between kernels, as `counts` are.
  ExpertTile* tiles;
  int* counts;     ///< For each expert.
  float* weights;  ///< For each pair.
  int* lists;      ///< [expert][Routing::max_rows]

  static Routes of(const Routing& routing);
};

/// How route() cuts the experts' lists in a step of so many rows.
struct Tiling {
  static constexpr int kFewRows = 16;
  static constexpr int kManyRows = 128;

  int tile_rows;
  int most_tiles;

  static Tiling of(const Stream& stream, const Routing& routing, int rows);
};

/// The operands of Operations::expert_linear.
struct ExpertCall {
  MatrixView out;
  MatrixView in;
  ExpertLinear layer;
  Routing routing;

  /// Another expert GEMM has been launched since route(). Those let later kernels start only once route() has ended, so
  /// this one may fetch its experts' weights while earlier kernels still run.
  bool routing_is_settled = false;
  bool uses_wgmma = false;

  int rows() const { return out.rows / routing.choices(); }
};

void route(Stream& stream, const StepView& step, MatrixView logits, const Routing& routing);

/// For 16-bit jobs, on tensor cores: an output is one chain over all inputs.
void expert_gemm(Stream& stream, const ExpertCall& call);

/// The same on Hopper, for many rows and weights that are not quantised.
void expert_gemm_sm90(Stream& stream, const ExpertCall& call);

/// For float32 jobs.
void expert_gemm_float32(Stream& stream, const ExpertCall& call);

void combine_experts(Stream& stream, const StepView& step, MatrixView out, MatrixView pairs, const Routing& routing);

}  // namespace lockstep::cuda
