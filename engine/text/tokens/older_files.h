#pragma once

#include <filesystem>

#include "engine/text/tokenizer_settings.h"

/// The files that came before tokenizer.json hold little more than a vocabulary, and leave the rest to a class in
/// transformers. Each function gives the tokenizer.json that means the same, and adds the class's defaults to the
/// settings.
namespace lockstep::tokens {

/// vocab.json with merges.txt: GPT-2, GPT-Neo, GPT-J, OPT and Qwen.
Json describe_byte_level(const std::filesystem::path& vocabulary_file, TokenizerSettings& settings);

/// tokenizer.model: Llama 1 and 2, and Mistral.
Json describe_sentencepiece(const std::filesystem::path& file, TokenizerSettings& settings);

}  // namespace lockstep::tokens
