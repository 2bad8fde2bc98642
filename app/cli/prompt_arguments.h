#pragma once

#include <vector>

#include "app/options/command_line.h"
#include "engine/api/request.h"

namespace lockstep::cli {

/// --prompt, --prompt-ids and --chat.
class PromptArguments {
 public:
  void declare(const OptionGroup& options);

  size_t size() const { return prompts_.size(); }

  /// One for each prompt, numbered from 0.
  std::vector<Request> requests(const GenerationOptions& generation) const;

 private:
  std::vector<Prompt> prompts_;
  bool chat_ = false;
};

}  // namespace lockstep::cli
