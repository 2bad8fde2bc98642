#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "engine/api/chat_message.h"

namespace lockstep {

/// Replaces the file in one step.
void save_chat(std::span<const ChatMessage> messages, const std::filesystem::path& file);

/// Reads such a file, or [{"role": …, "content": …}, …] alone. Anything else, or over 64 MiB, is bad input.
std::vector<ChatMessage> load_chat(const std::filesystem::path& file);

}  // namespace lockstep
