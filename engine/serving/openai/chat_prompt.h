#pragma once

#include <filesystem>
#include <vector>

#include "engine/serving/parameters.h"

namespace lockstep {

struct ChatPrompt {
  std::vector<ChatMessage> messages;
  ChatOptions options;
};

/// Reads all that the chat template gets of a body for /v1/chat/completions. Whatever is wrong or unsupported is an
/// ApiError that names the field.
ChatPrompt read_chat_prompt(Parameters& parameters);

/// Reads such a body from a file, or a saved chat, or a bare list of messages. As in transformers, a message may have
/// any role, and calls need no ids. Whatever is wrong is bad input.
ChatPrompt load_chat_prompt(const std::filesystem::path& file);

}  // namespace lockstep
