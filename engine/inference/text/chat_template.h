#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "engine/api/chat_message.h"
#include "engine/inference/text/marked_text.h"

namespace lockstep {

/// A model's Jinja chat template, rendered as transformers renders it.
class ChatTemplate {
 public:
  static bool exists_in(const std::filesystem::path& folder);

  /// A missing or malformed template is bad input. `named_tokens`, such as "bos_token", add to those of the settings.
  explicit ChatTemplate(const std::filesystem::path& folder,
                        const std::map<std::string, std::string>& named_tokens = {});
  ~ChatTemplate();

  /// The conversation, ready for a reply, with a mark on all that came with it. A conversation that the template
  /// refuses is bad input.
  MarkedText render(std::span<const ChatMessage> messages, const ChatOptions& options = {}) const;

  /// What the template writes around messages of each role, and around calls: its renderings of short conversations.
  std::set<std::string> render_samples() const;

  /// Whether the list of tools, or ChatOptions::reasons, makes any difference to a prompt.
  bool shows_tools() const;
  bool has_reasoning_switch() const;

  /// Its text, followed by that of its variant for tools, if it has one.
  const std::string& source() const;

 private:
  struct Program;

  /// Nothing if the template refuses.
  std::optional<std::string> try_render(std::span<const ChatMessage> messages, const ChatOptions& options = {}) const;

  std::unique_ptr<const Program> program_;
};

}  // namespace lockstep
