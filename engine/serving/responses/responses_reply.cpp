#include "engine/serving/responses/responses_reply.h"

#include <ctime>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engine/serving/conversation.h"

namespace lockstep {
namespace {

/// What differs between the kinds of items.
struct ItemNames {
  const char* type;
  const char* id_prefix;
  const char* text_type;  ///< Of its part, and in the names of the events that carry its text.
};

ItemNames names_of(AnswerPart::Kind kind) {
  if (kind == AnswerPart::Kind::Content) return {"message", "msg_", "output_text"};
  if (kind == AnswerPart::Kind::Reasoning) return {"reasoning", "rs_", "reasoning_text"};
  return {"function_call", "fc_", "function_call_arguments"};
}

Json text_part_json(const AnswerPart& part) {
  Json json{{"type", names_of(part.kind).text_type}, {"text", part.text}};
  if (part.kind == AnswerPart::Kind::Content) json["annotations"] = Json::array();
  return json;
}

Json response_usage_json(const Answer& answer) {
  return {{"input_tokens", answer.prompt_tokens->size()},
          {"input_tokens_details", {{"cached_tokens", answer.cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", answer.tokens.size()},
          {"output_tokens_details", {{"reasoning_tokens", answer.reasoning_tokens}}},
          {"total_tokens", answer.prompt_tokens->size() + answer.tokens.size()}};
}

}  // namespace

Json ResponsesReply::Item::to_json() const {
  Json json{{"id", id}, {"type", names_of(part.kind).type}, {"status", status}};
  if (part.kind == AnswerPart::Kind::ToolCall) {
    json.update({{"call_id", call_id}, {"name", part.tool}, {"arguments", part.text}});
    return json;
  }
  json["content"] = part.text.empty() ? Json::array() : Json::array({text_part_json(part)});
  if (part.kind == AnswerPart::Kind::Content) json["role"] = "assistant";
  if (part.kind == AnswerPart::Kind::Reasoning) json["summary"] = Json::array();
  return json;
}

ResponsesReply::ResponsesReply(ResponsesCall call, std::string model)
    : call_(std::move(call)), model_(std::move(model)), id_(fresh_id("resp_")), created_(std::time(nullptr)) {}

void ResponsesReply::add(Update update, LazyText& text) {
  if (call_.work.streams && events_ == 0) {
    const std::string response = response_json("in_progress", Json::object());
    for (const char* name : {"created", "in_progress"}) text.add(response_event(name, response));
  }
  for (const AnswerPart& part : update.take_parts()) add_part(part, text);
  end_ = std::move(update.end);
}

void ResponsesReply::add_part(const AnswerPart& part, LazyText& text) {
  if (has_open_item() && items_.back().part.kind != part.kind) close_item("completed", text);
  if (!has_open_item()) open_item(part, text);
  items_.back().part.text += part.text;
  add_part_event(fmt::format("{}.delta", names_of(part.kind).text_type), {{"delta", part.text}}, text);
  if (part.kind == AnswerPart::Kind::ToolCall) close_item("completed", text);
}

void ResponsesReply::open_item(const AnswerPart& part, LazyText& text) {
  const bool is_call = part.kind == AnswerPart::Kind::ToolCall;
  const Item& item = items_.emplace_back(
      Item{{part.kind, "", part.tool}, fresh_id(names_of(part.kind).id_prefix), is_call ? fresh_call_id() : ""});
  add_item_event("output_item.added", {{"item", item.to_json()}}, text);
  if (!is_call) add_part_event("content_part.added", {{"part", text_part_json(item.part)}}, text);
}

void ResponsesReply::close_item(std::string_view status, LazyText& text) {
  Item& item = items_.back();
  item.status = status;
  const std::string done = fmt::format("{}.done", names_of(item.part.kind).text_type);
  if (item.part.kind == AnswerPart::Kind::ToolCall) {
    add_part_event(done, {{"name", item.part.tool}, {"arguments", item.part.text}}, text);
  } else {
    add_part_event(done, {{"text", item.part.text}}, text);
    add_part_event("content_part.done", {{"part", text_part_json(item.part)}}, text);
  }
  add_item_event("output_item.done", {{"item", item.to_json()}}, text);
}

void ResponsesReply::finish(LazyText& text) {
  const bool is_cut_short = end_->reason == FinishReason::Length;
  const char* status = is_cut_short ? "incomplete" : "completed";
  if (has_open_item()) close_item(status, text);
  Json details{{"usage", response_usage_json(*end_)}};
  if (is_cut_short) details["incomplete_details"]["reason"] = "max_output_tokens";
  const std::string response = response_json(status, std::move(details));
  text.add(call_.work.streams ? response_event(status, response) : response);
}

std::string ResponsesReply::failure_event(const ApiError& error) {
  const char* code = error.status < HttpStatus::InternalError ? "invalid_prompt" : "server_error";
  return response_event("failed", response_json("failed", {{"error", {{"code", code}, {"message", error.what()}}}}));
}

void ResponsesReply::add_item_event(std::string_view name, Json fields, LazyText& text) {
  if (!call_.work.streams) return;
  fields.update({{"output_index", items_.size() - 1}, {"sequence_number", events_++}});
  text.add(named_event(fmt::format("response.{}", name), std::move(fields)));
}

void ResponsesReply::add_part_event(std::string_view name, Json fields, LazyText& text) {
  fields["item_id"] = items_.back().id;
  if (items_.back().part.kind != AnswerPart::Kind::ToolCall) fields["content_index"] = 0;
  if (name.starts_with("output_text")) fields["logprobs"] = Json::array();
  add_item_event(name, std::move(fields), text);
}

std::string ResponsesReply::response_event(std::string_view name, std::string_view response) {
  const std::string type = fmt::format("response.{}", name);
  const std::string data = with_member({{"type", type}, {"sequence_number", events_++}}, "response", response);
  return fmt::format("event: {}\n{}", type, stream_event(data));
}

std::string ResponsesReply::response_json(std::string_view status, Json details) const {
  for (const char* name : {"error", "incomplete_details", "usage"}) details.emplace(name, nullptr);
  details.update({{"id", id_},
                  {"object", "response"},
                  {"created_at", created_},
                  {"model", model_},
                  {"status", status},
                  {"store", false},
                  {"parallel_tool_calls", call_.work.options.chat.parallel_tool_calls},
                  {"tool_choice", Json::parse(call_.tool_choice)},
                  {"output", Json::array()}});
  for (const Item& item : items_) details["output"].push_back(item.to_json());
  return with_member(details, "tools", call_.tools);
}

}  // namespace lockstep
