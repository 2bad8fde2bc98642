#pragma once

#include <vector>

#include "app/options/command_line.h"
#include "engine/api/request.h"

namespace lockstep::cli {

/// Reads "5,17,9". Spaces and surrounding brackets are allowed.
std::vector<TokenId> parse_token_ids(std::string_view text);

/// How each token is chosen.
void declare_sampling_options(const OptionGroup& command, GenerationOptions& options);

/// What an answer must look like.
void declare_format_options(const OptionGroup& command, GenerationOptions& options);

/// How many sequences there are, and where they end.
void declare_length_options(const OptionGroup& command, GenerationOptions& options);

}  // namespace lockstep::cli
