#pragma once

#include <optional>

#include "engine/api/quantised_rows.h"
#include "engine/diagnosis/selftest/values.h"
#include "engine/inference/backend/operations.h"

/// The operations in double precision, written for clarity. Each result comes with the error that float32 arithmetic
/// in any sensible order may add, before the rounding of the output.
namespace lockstep::selftest {

/// A Linear on the host. What it lacks has no rows.
struct Layer {
  Values weight;
  Values bias;
  Values gate;
  Values gate_bias;
  Activation activation = Activation::None;
  Values scale;
  Values gate_scale;

  /// What is uploaded in place of `weight` and `gate`, which then hold the dequantised weights.
  std::optional<QuantisedRows> quantised_weight;
  std::optional<QuantisedRows> quantised_gate;
};

double sigmoid(double x);

Reference linear_reference(const Values& in, const Layer& layer);

/// `bias` may have no rows.
Reference normalize_reference(const Values& hidden, NormKind kind, float epsilon, const Values& weight,
                              const Values& bias);

/// What the 8-bit cache holds of one head's keys or values, a row for each token. They must be within its range.
Values rounded_to_fp8(Values head);

/// One whole sequence from position 0. `rope` has no rows if there are no rotary positions.
Reference attention_reference(const Values& qkv, const Attention& attention, const Values& rope, DType type,
                              const Values& sinks = {});

}  // namespace lockstep::selftest
