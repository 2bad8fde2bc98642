#pragma once

#include <cmath>
#include <cstdint>

#include "engine/api/quantised_rows.h"
#include "engine/base/range.h"

/// Made-up matrices, which are the same on any split.
namespace lockstep {

/// For random_weight(). It keeps the variance of a matrix's input, so that activations stay finite through any depth.
inline float random_spread(int inputs) { return std::sqrt(3.0F / static_cast<float>(inputs)); }

/// These rows of the matrix that `key` stands for. The format is MXFP4, or one of format_of().
QuantisedRows random_rows(QuantFormat format, uint64_t key, Range outputs, int inputs);

}  // namespace lockstep
