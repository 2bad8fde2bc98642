#include "engine/inference/text/chat_encoder.h"

#include <cctype>
#include <string>

#include <utf8proc.h>

#include "engine/base/unicode/utf8.h"

namespace lockstep {
namespace {

/// Like "<｜User｜>" or "[INST]", and unlike the words and runs of spaces that vocabularies also gain as added tokens.
bool looks_like_a_tag(std::string_view text) {
  bool has_letter = false;
  bool has_punctuation = false;
  utf8::for_each(text, [&](char32_t code, std::string_view) {
    const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
    has_letter = has_letter || (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO);
    has_punctuation = has_punctuation || (category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_SM);
  });
  return has_letter && has_punctuation;
}

/// Tags such as "</think>" stand inside a turn. A model writes them itself, and must get them back as it wrote them.
bool encloses_reasoning(std::string text) {
  for (char& byte : text) byte = static_cast<char>(std::tolower(static_cast<unsigned char>(byte)));
  return text.find("think") != std::string::npos;
}

/// The special tokens, and the other tags with which the template frames a turn: DeepSeek's tokenizers, for one, do not
/// flag "<｜User｜>" as special.
TokenSet find_control_tokens(const Tokenizer& tokenizer, const ChatTemplate& chat_template) {
  TokenSet controls;
  TokenSet tags;
  bool has_tags = false;
  for (const auto& [id, text, special] : tokenizer.added_tokens()) {
    if (special) {
      controls.insert(id);
    } else if (looks_like_a_tag(text) && !encloses_reasoning(text)) {
      tags.insert(id);
      has_tags = true;
    }
  }
  if (!has_tags) return controls;
  for (const std::string& sample : chat_template.render_samples()) {
    for (const TokenId token : tokenizer.encode(sample, SpecialTokens::Without)) {
      if (tags.contains(token)) controls.insert(token);
    }
  }
  return controls;
}

}  // namespace

ChatEncoder::ChatEncoder(const std::filesystem::path& folder, const Tokenizer& tokenizer,
                         bool special_tokens_in_messages)
    : tokenizer_(tokenizer),
      template_(folder, tokenizer.named_tokens()),
      answer_format_(folder, template_),
      control_tokens_(special_tokens_in_messages ? TokenSet() : find_control_tokens(tokenizer, template_)) {}

std::vector<TokenId> ChatEncoder::encode(std::span<const ChatMessage> messages, const ChatOptions& options) const {
  ChatOptions rendered = options;
  if (AnswerFormat::begins_answer(options)) rendered.reasons = false;
  MarkedText prompt = template_.render(messages, rendered);
  answer_format_.begin_answer(prompt, options);
  return tokenizer_.encode(prompt.view(), control_tokens_);
}

}  // namespace lockstep
