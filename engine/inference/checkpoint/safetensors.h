#pragma once

#include <string_view>
#include <vector>

#include "engine/inference/checkpoint/binary_file.h"
#include "engine/inference/checkpoint/checkpoint.h"

namespace lockstep {

/// Reads the header, and checks that its tensors cover the rest of the file exactly.
std::vector<StoredTensor> list_safetensors(const BinaryFile& file);

/// For a type that the format has, as it spells it.
int safetensors_element_bytes(std::string_view type_name);

}  // namespace lockstep
