#pragma once

#include <filesystem>

#include "engine/inference/text/tokenizer/pipeline.h"
#include "engine/inference/text/tokenizer/sentencepiece.h"
#include "engine/inference/text/tokenizer_settings.h"

/// The files that came before tokenizer.json hold little more than a vocabulary, and leave the rest to a class in
/// transformers. Each function builds the pipeline without its added tokens, lists the file's own in `added_tokens`,
/// and adds the class's defaults to the settings.
namespace lockstep::tokens {

/// vocab.json with merges.txt: GPT-2, GPT-Neo, GPT-J, OPT and Qwen.
Pipeline read_byte_level(const std::filesystem::path& vocabulary_file, TokenizerSettings& settings, Json& added_tokens);

/// tokenizer.model: Llama 1 and 2, and Mistral. The text between added tokens is cut as SentencePiece cuts it.
Pipeline read_sentencepiece(const std::filesystem::path& file, TokenizerSettings& settings, Json& added_tokens);
Pipeline build_sentencepiece(const SentencePieceModel& model, TokenizerSettings& settings, Json& added_tokens);

/// Steps as a tokenizer.json has them: several in turn, and one that makes each match a word.
Json sequence(const char* list_key, Json steps);
Json isolating(const std::string& regex);

}  // namespace lockstep::tokens
