#pragma once

#include <vector>

#include "app/options/command_line.h"
#include "engine/controller/controller.h"

namespace lockstep::cli {

/// Reads "5,17,9". Spaces and surrounding brackets are allowed.
std::vector<TokenId> parse_token_ids(std::string_view text);

/// The prompts of a command line.
struct PromptOptions {
  std::vector<Prompt> prompts;
  bool chat = false;

  void declare(const OptionGroup& command);

  /// A request for each, numbered from 0. No prompt at all is bad input.
  RequestGroup requests(const GenerationOptions& generation) const;
};

/// How each token is chosen.
void declare_sampling_options(const OptionGroup& command, GenerationOptions& options);

/// How many sequences there are, and where they end.
void declare_length_options(const OptionGroup& command, GenerationOptions& options);

}  // namespace lockstep::cli
