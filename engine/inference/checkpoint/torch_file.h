#pragma once

#include <vector>

#include "engine/inference/checkpoint/binary_file.h"
#include "engine/inference/checkpoint/checkpoint.h"

namespace lockstep {

/// The tensors of a state dictionary that torch.save wrote, as a ZIP archive or in the format before PyTorch 1.6. No
/// pickled code runs, and a file that asks for any is bad input. Every tensor is checked to lie within the file.
std::vector<StoredTensor> list_torch_tensors(const BinaryFile& file);

}  // namespace lockstep
