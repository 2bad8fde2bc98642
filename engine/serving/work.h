#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/api/request.h"

namespace lockstep {

/// What one HTTP call asks for. Its answers are numbered as choices: those of the first prompt, then of the second.
struct Work {
  std::vector<Prompt> prompts;
  GenerationOptions options;  ///< For each of them.
  bool streams = false;       ///< Its tokens are sent as they come.
  uint64_t cache_salt = 0;
  std::string client_salt;           ///< The call's own "cache_salt", which the server mixes into that.
  std::optional<std::string> model;  ///< As the call names it.
  std::optional<size_t> tenant;      ///< Which of the named keys it came with.
  RequestKind kind = RequestKind::Generate;

  int choices() const { return static_cast<int>(prompts.size()) * options.sequences; }
};

}  // namespace lockstep
