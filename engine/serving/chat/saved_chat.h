#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "engine/api/chat_message.h"
#include "engine/base/json.h"

namespace lockstep {

constexpr size_t kMaxChatFileBytes = size_t{64} << 20;

/// `format` is that member of a chat file. One that this version does not read is bad input.
void check_chat_format(const Json& format, const std::filesystem::path& file);

/// Replaces the file in one step.
void save_chat(std::span<const ChatMessage> messages, const std::filesystem::path& file);

/// Reads such a file, or [{"role": …, "content": …}, …] alone. Anything else, or over 64 MiB, is bad input.
std::vector<ChatMessage> load_chat(const std::filesystem::path& file);

}  // namespace lockstep
