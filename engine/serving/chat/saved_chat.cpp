#include "engine/serving/chat/saved_chat.h"

#include <string>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/os/files.h"

namespace lockstep {
namespace {

constexpr int kFormat = 1;

}  // namespace

void check_chat_format(const Json& format, const std::filesystem::path& file) {
  if (format == kFormat) return;
  throw bad_input("{} has format {}, and this version of Lockstep reads format {}.", file.string(),
                  excerpt(dump_json(format)), kFormat);
}

void save_chat(std::span<const ChatMessage> messages, const std::filesystem::path& file) {
  using Ordered = nlohmann::ordered_json;
  Ordered list = Ordered::array();
  for (const ChatMessage& message : messages) list.push_back({{"role", message.role}, {"content", message.content}});
  const Ordered document{{"format", kFormat}, {"messages", list}};
  write_private_file(file, document.dump(2, ' ', false, Ordered::error_handler_t::replace) + "\n");
}

std::vector<ChatMessage> load_chat(const std::filesystem::path& file) {
  const Json document = read_json_file(file, kMaxChatFileBytes);
  if (document.contains("format")) check_chat_format(document["format"], file);
  const Json& list = document.contains("messages") ? document["messages"] : document;
  if (!list.is_array()) {
    throw bad_input(R"({} must hold a list of messages, like [{{"role": "user", "content": "Hello"}}].)",
                    file.string());
  }
  std::vector<ChatMessage> messages;
  for (const Json& message : list) {
    const auto text = [&](const char* key) {
      if (message.contains(key) && message[key].is_string()) return message[key].get<std::string>();
      throw bad_input(R"(Message {} of {} needs a "{}" that is a string.)", messages.size() + 1, file.string(), key);
    };
    messages.push_back({text("role"), text("content")});
  }
  return messages;
}

}  // namespace lockstep
