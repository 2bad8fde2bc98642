#pragma once

#include "engine/inference/checkpoint/checkpoint.h"

/// Questions about stored values. The caller has checked that the (first) tensor has the shape of a model's vector or
/// matrix. Values that are still on the hub are not fetched, and the answer is yes until they are here.
namespace lockstep {

/// Whether the two have one shape and, as float32, the same bits. Reading stops at the first block that differs.
bool have_same_values(const Checkpoint& checkpoint, const StoredTensor& one, const StoredTensor& other);

bool is_all_zero(const Checkpoint& checkpoint, const StoredTensor& vector);

}  // namespace lockstep
