#pragma once

#include "engine/inference/backend/delta_net.h"
#include "kernels/cuda/runtime/step_state.h"

namespace lockstep::cuda {

/// The operands of Operations::delta_net.
struct DeltaCall {
  StepView step;
  MatrixView out;
  MatrixView in;
  DeltaNet layer;
};

/// `runs` is StepState::run_slots().
void delta_net(Stream& stream, const DeltaCall& call, int runs);

}  // namespace lockstep::cuda
