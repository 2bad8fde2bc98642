#pragma once

#include <filesystem>

#include "tests/support/files.h"

namespace lockstep::test {

/// Writes into `folder` a LoRA adapter for about two in three of the model's linear layers, as `seed` chooses.
void write_random_adapter(const TempFolder& folder, const std::filesystem::path& model, unsigned seed);

}  // namespace lockstep::test
