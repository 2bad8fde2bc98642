#pragma once

#include <filesystem>
#include <string>

namespace lockstep {

/// Refuses, as bad input, a draft model whose ids stand for other tokens than the model's. Heads may be padded
/// differently. Where either folder has no tokenizer, only the sizes are compared.
void check_same_vocabulary(const std::filesystem::path& model, const std::filesystem::path& draft_model,
                           const std::string& draft_name);

}  // namespace lockstep
