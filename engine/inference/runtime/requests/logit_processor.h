#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/inference/runtime/requests/task.h"

namespace lockstep {

/// Works out the edits to one sequence's logits: penalties, biases and banned tokens. It counts each token once, as it
/// comes, so that a long answer does not make every step slower.
class LogitProcessor {
 public:
  explicit LogitProcessor(const Task& task) : task_(task), edits_(task.edits) {}

  /// The answer has this token next.
  void accept(TokenId token);

  /// The edits for the token after `tokens`: the prompt, the accepted tokens and perhaps a draft. Nothing if `best`,
  /// which has the largest logit, is sure to be chosen. `mask` is as in LogitEdits.
  std::optional<LogitEdits> edits_after(std::span<const TokenId> tokens, TokenId best,
                                        std::span<const uint32_t> mask = {}) const;

 private:
  std::vector<TokenId> banned_after(std::span<const TokenId> tokens) const;
  std::span<const TokenId> forced_at(int position) const;

  const Task& task_;
  LogitEdits edits_;
  std::vector<TokenId> answered_;  ///< Sorted, each once, and only if there are penalties for them.
  size_t accepted_ = 0;
};

}  // namespace lockstep
