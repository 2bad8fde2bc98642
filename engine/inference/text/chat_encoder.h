#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "engine/inference/text/answer_format.h"
#include "engine/inference/text/chat_template.h"
#include "engine/inference/text/tokenizer.h"

namespace lockstep {

/// Turns conversations into tokens. Only the template writes control tokens: what a message holds stays text. It is
/// immutable, so threads may share it.
class ChatEncoder {
 public:
  /// The tokenizer must outlive it. A missing or malformed template is bad input. With `special_tokens_in_messages`,
  /// a control token's text becomes that token wherever it stands, as in transformers.
  ChatEncoder(const std::filesystem::path& folder, const Tokenizer& tokenizer, bool special_tokens_in_messages);

  /// The conversation, ready for a reply. One that the template refuses is bad input.
  std::vector<TokenId> encode(std::span<const ChatMessage> messages, const ChatOptions& options = {}) const;

  const AnswerFormat& answer_format() const { return answer_format_; }

 private:
  const Tokenizer& tokenizer_;
  ChatTemplate template_;
  AnswerFormat answer_format_;
  TokenSet control_tokens_;
};

}  // namespace lockstep
