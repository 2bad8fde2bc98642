#pragma once

#include <string>
#include <vector>

#include "engine/api/device.h"
#include "engine/diagnosis/selftest/reference.h"

/// Made-up quantised matrices, and the weights that a device must find in them.
namespace lockstep::selftest {

/// Every layout of quant_format.h, in each of its group sizes. Those whose files have row scales have them.
std::vector<QuantFormat> all_layouts();

/// "int4_g32_float_offsets"
std::string name_of(const QuantFormat& format);

/// The fewest inputs from `inputs` on that a matrix of this format can have.
int fitting_inputs(const QuantFormat& format, int inputs);

/// Codes are uniform, and the weights reach about ± spread once any row scales are applied. Scales are not rounded.
QuantisedRows random_quantised(const QuantFormat& format, int rows, int inputs, uint64_t seed, float spread);

QuantisedRows sub_rows(const QuantisedRows& matrix, Range rows);

/// Without the row scales. A GPU rounds every scale, offset and weight to the job's type; a CPU only the scales and
/// offsets that are stored in that type.
Values dequantised(const QuantisedRows& matrix, DType type, DeviceKind device);

/// Whether a GEMM with weights of this format scales its inputs to 16-bit integers.
bool multiplies_integers(const QuantFormat& format, DType type, DeviceKind device);

/// The inputs as the layer's GEMM sees them. If it multiplies_integers(), each 32 keep 15 bits of their largest.
Values multiplied_inputs(Values in, const Layer& layer, DType type, DeviceKind device);

/// Its sums spread over about ±6, where activations bend. It has no bias or activation.
Layer random_quantised_layer(const QuantFormat& format, int outputs, int inputs, bool gated, DType type,
                             DeviceKind device);

}  // namespace lockstep::selftest
