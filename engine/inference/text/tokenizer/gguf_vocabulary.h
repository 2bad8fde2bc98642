#pragma once

#include <filesystem>

#include "engine/inference/text/tokenizer/pipeline.h"
#include "engine/inference/text/tokenizer_settings.h"

namespace lockstep::tokens {

/// The byte-level or SentencePiece tokenizer in a GGUF file, in the way of older_files.h. The file only names how a
/// text is cut into words, and a name that is not known is bad input.
Pipeline read_gguf_vocabulary(const std::filesystem::path& file, TokenizerSettings& settings, Json& added_tokens);

}  // namespace lockstep::tokens
