#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "engine/text/chat_message.h"

namespace lockstep {

/// A model's Jinja chat template, rendered as transformers renders it.
class ChatTemplate {
 public:
  static bool exists_in(const std::filesystem::path& folder);

  /// A missing or malformed template is bad input.
  explicit ChatTemplate(const std::filesystem::path& folder);
  ~ChatTemplate();

  /// The conversation, ready for a reply. Encode it with SpecialTokens::Without. A conversation that the template
  /// refuses is bad input.
  std::string render(std::span<const ChatMessage> messages) const;

 private:
  struct Program;
  std::unique_ptr<const Program> program_;
};

}  // namespace lockstep
