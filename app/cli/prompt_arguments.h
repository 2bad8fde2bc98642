#pragma once

#include <optional>
#include <string>
#include <vector>

#include "app/options/command_line.h"
#include "engine/api/request.h"

namespace lockstep::cli {

/// --prompt, --prompt-file, --prompt-ids, --chat and --system.
class PromptArguments {
 public:
  void declare(const OptionGroup& options);

  size_t size() const { return prompts_.size(); }
  bool is_chat() const { return chat_ || system_; }

  /// One for each prompt, numbered from 0.
  std::vector<Request> requests(const GenerationOptions& generation) const;

 private:
  std::vector<Prompt> prompts_;
  bool chat_ = false;
  std::optional<std::string> system_;
};

}  // namespace lockstep::cli
