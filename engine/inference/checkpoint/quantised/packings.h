#pragma once

#include "engine/inference/checkpoint/quantised/module_parts.h"

/// The ways in which safetensors files hold a quantised matrix. Each takes its parts, and checks their types and
/// shapes.
namespace lockstep {

/// `qweight`, `qzeros` and `scales`, with the outputs across: GPTQ, AWQ and auto-round.
QuantisedMatrix open_qweight(ModuleParts& parts);

/// Integers in the words of `weight_packed`: compressed-tensors. `shape` is what its `weight_shape` holds.
QuantisedMatrix open_packed_integers(ModuleParts& parts, MatrixShape shape);

/// A `weight` of E4M3 or int8: compressed-tensors, fp8 and ModelOpt.
QuantisedMatrix open_bytes(ModuleParts& parts);

/// NVFP4 or MXFP4, by the ending of the part with the codes: ModelOpt, compressed-tensors and mxfp4.
QuantisedMatrix open_fp4(ModuleParts& parts, std::string_view codes_ending);

}  // namespace lockstep
