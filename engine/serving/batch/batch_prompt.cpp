#include "engine/serving/batch/batch_prompt.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engine/base/excerpt.h"
#include "engine/serving/batch/batch_input.h"
#include "engine/serving/batch/openai_batch.h"
#include "engine/serving/http/api_error.h"

namespace lockstep {
namespace {

constexpr const char* kMessagesField = "messages";

Error no_prompt(const BatchOptions& options, const std::vector<JsonField>& fields) {
  const std::string usual = prompt_field_names(options).front();
  std::vector<std::string> others;
  for (const JsonField& field : fields) {
    if (field.json.starts_with('"') && !is_loosely_named(field.name, "id"))
      others.push_back(to_json_string(field.name));
  }
  if (others.empty()) return bad_input(R"(It has no "{}".)", usual);
  return bad_input(R"(It has no "{}". If the prompt is in {}, say so with --prompt-field.)", usual,
                   excerpt(fmt::to_string(fmt::join(others, " or "))));
}

std::string role_at(const Json& message) {
  return message.is_object() ? dump_json(optional_member(message, "role")) : "";
}

RecordPrompt read_conversation(const JsonField& field, const BatchOptions& options,
                               const std::optional<std::string>& system) {
  const std::string source = "Its " + to_json_string(field.name);
  Json messages = parse_json(field.json, source);
  if (messages.is_string()) messages = parse_json(messages.get<std::string>(), source);  // A table's cell.
  std::string digest = text_digest(dump_json(messages));
  if (messages.is_array() && !messages.empty() && role_at(messages.back()) == R"("assistant")") {
    throw bad_input("Its last message is the assistant's, so there is nothing to answer. Remove that message.");
  }
  try {
    const Json body{{kMessagesField, std::move(messages)}};
    Prompt prompt = std::move(read_chat_call(Parameters(body)).work.prompts.front());
    if (system && !add_system_message(prompt, *system) && system != options.system) {
      throw bad_input(R"(It has a "system" field, and another system message among its messages.)");
    }
    return {std::move(prompt), std::move(digest)};
  } catch (const ApiError& error) {
    throw bad_input("{}", error.what());
  }
}

}  // namespace

std::vector<std::string> prompt_field_names(const BatchOptions& options) {
  if (options.prompt_field) return {*options.prompt_field};
  return {"prompt", kMessagesField};
}

const JsonField* find_prompt_field(const BatchOptions& options, const std::vector<JsonField>& fields) {
  if (options.prompt_field) return find_field(fields, *options.prompt_field);
  const JsonField* text = find_field(fields, "prompt");
  const JsonField* messages = find_field(fields, kMessagesField);
  if (messages == nullptr || is_gap(*messages) || messages->json == "[]") return text != nullptr ? text : messages;
  if (text == nullptr || is_gap(*text)) return messages;
  throw bad_input(R"(It has both "prompt" and "messages". Choose one with --prompt-field.)");
}

bool holds_messages(const JsonField& prompt) {
  return is_loosely_named(prompt.name, kMessagesField) || prompt.json.starts_with("[{");
}

RecordPrompt prompt_of_record(const BatchOptions& options, const std::vector<JsonField>& fields,
                              const std::optional<std::string>& system) {
  if (is_openai_request(options, fields)) {
    return {std::move(read_openai_request(options, fields).work.prompts.front()), openai_request_digest(fields)};
  }
  const JsonField* field = find_prompt_field(options, fields);
  if (field == nullptr) throw no_prompt(options, fields);
  if (field->json == R"("")") throw bad_input("Its {} is empty.", to_json_string(field->name));
  if (holds_messages(*field)) return read_conversation(*field, options, system);
  if (!field->json.starts_with('"')) {
    throw bad_input("Its {} must be a string or a list of messages, not {}.", to_json_string(field->name),
                    excerpt(field->json, 60));
  }
  std::string text = parse_json(field->json, "The prompt").get<std::string>();
  std::string digest = text_digest(text);
  if (!options.chat) return {std::move(text), std::move(digest)};
  std::vector<ChatMessage> messages;
  if (system) messages.push_back({"system", *system});
  messages.push_back({"user", std::move(text)});
  return {std::move(messages), std::move(digest)};
}

bool add_system_message(Prompt& conversation, const std::string& system) {
  auto& messages = std::get<std::vector<ChatMessage>>(conversation);
  if (messages.front().role == "system") return false;
  messages.insert(messages.begin(), {"system", system});
  return true;
}

}  // namespace lockstep
