#pragma once

#include <filesystem>

#include "engine/inference/text/tokenizer/pipeline.h"

namespace lockstep::tokens {

bool has_tokenizer_files(const std::filesystem::path& folder);

/// Reads tokenizer.json, or else tokenizer.model, or else vocab.json with merges.txt, and adds the tokens that the
/// settings beside them name. A GGUF file may stand for the folder. A part that is missing, damaged or not supported is
/// bad input, by its name.
Pipeline read_tokenizer_files(const std::filesystem::path& folder);

}  // namespace lockstep::tokens
