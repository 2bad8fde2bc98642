#pragma once

#include <cstdint>
#include <span>

#include "engine/api/plan.h"
#include "engine/api/quantised_rows.h"

namespace lockstep {

/// What --weights makes of a matrix.
QuantFormat format_of(Quantisation quantisation);

/// How the range of a group of 4-bit weights is found.
enum class Clipping : uint8_t {
  None,    ///< From its least to its greatest weight.
  Search,  ///< The one of several narrower ranges with the least squared error.
};

/// Rounds `weights` into one row of `out`, whose format is one of format_of(). The result is the same on every host. A
/// NaN or an infinity makes its scale one too, so that the fault reaches the output.
void quantize_row(std::span<const float> weights, QuantisedRows& out, int row, Clipping clipping);

}  // namespace lockstep
