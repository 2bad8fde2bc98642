#pragma once

#include <string>
#include <vector>

#include "engine/api/request.h"

namespace lockstep {

/// A conversation that may outgrow the model's context. It keeps every message, and shows the model the system prompt
/// and as many of the latest turns as fit.
class Chat {
 public:
  /// Carries on from `messages`, which may start with a system prompt.
  explicit Chat(std::vector<ChatMessage> messages = {});

  const std::vector<ChatMessage>& messages() const { return messages_; }

  /// How many of the earliest messages the model no longer sees.
  size_t hidden() const { return hidden_; }

  /// Starts a turn, which record_reply() or withdraw() ends.
  void ask(std::string text);

  /// What the model is to see.
  std::vector<ChatMessage> prompt() const;

  /// Hides the older half of the earlier turns: hiding one at a time would leave no room for replies, and would change
  /// the cached prefix at every turn. Returns false if only the question is left.
  bool shorten();

  void record_reply(std::string text);

  /// As if the question had not been asked.
  void withdraw();

  /// Keeps only the system prompt.
  void clear();

 private:
  std::vector<ChatMessage> messages_;
  size_t pinned_;  ///< 1 if there is a system prompt.
  size_t hidden_ = 0;
  size_t hidden_before_turn_ = 0;
};

}  // namespace lockstep
