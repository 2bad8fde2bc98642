#include "engine/serving/anthropic/messages_reply.h"

#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engine/serving/conversation.h"

namespace lockstep {
namespace {

/// A call is sent once it is whole. Meanwhile pings keep a client from taking the stream for dead.
constexpr int kTokensPerPing = 64;

/// Clients want one, and send it back unread.
constexpr const char* kSignature = "unsigned";

Json empty_block(const AnswerPart& part) {
  if (part.kind == AnswerPart::Kind::Content) return {{"type", "text"}, {"text", ""}};
  if (part.kind == AnswerPart::Kind::Reasoning) return {{"type", "thinking"}, {"thinking", ""}, {"signature", ""}};
  return {{"type", "tool_use"}, {"id", fresh_call_id()}, {"name", part.tool}, {"input", Json::object()}};
}

Json block_delta(const AnswerPart& part) {
  if (part.kind == AnswerPart::Kind::Content) return {{"type", "text_delta"}, {"text", part.text}};
  if (part.kind == AnswerPart::Kind::Reasoning) return {{"type", "thinking_delta"}, {"thinking", part.text}};
  return {{"type", "input_json_delta"}, {"partial_json", part.text}};
}

std::string whole_block(const AnswerPart& part) {
  if (part.kind == AnswerPart::Kind::Content) return dump_json({{"type", "text"}, {"text", part.text}});
  if (part.kind == AnswerPart::Kind::Reasoning) {
    return dump_json({{"type", "thinking"}, {"thinking", part.text}, {"signature", kSignature}});
  }
  return with_member({{"type", "tool_use"}, {"id", fresh_call_id()}, {"name", part.tool}}, "input", part.text);
}

const char* anthropic_error_type(HttpStatus status) {
  switch (status) {
    case HttpStatus::Unauthorized:
      return "authentication_error";
    case HttpStatus::Forbidden:
      return "permission_error";
    case HttpStatus::NotFound:
      return "not_found_error";
    case HttpStatus::TooManyRequests:
      return "rate_limit_error";
    default:
      return status < HttpStatus::InternalError ? "invalid_request_error" : "api_error";
  }
}

}  // namespace

MessagesReply::MessagesReply(Work work, std::string model)
    : work_(std::move(work)), model_(std::move(model)), id_(fresh_id("msg_")) {}

void MessagesReply::add(Update update, LazyText& text) {
  if (work_.streams && !std::exchange(has_begun_, true)) {
    Json message = message_json(update.prompt_length);
    message["content"] = Json::array();
    text.add(named_event("message_start", {{"message", message}}));
  }
  for (AnswerPart& part : update.take_parts()) {
    has_calls_ = has_calls_ || part.kind == AnswerPart::Kind::ToolCall;
    work_.streams ? stream_part(part, text) : parts_.push_back(std::move(part));
  }
  if (++silent_tokens_ % kTokensPerPing == 0) text.add(named_event("ping", Json::object()));
  end_ = std::move(update.end);
}

void MessagesReply::stream_part(const AnswerPart& part, LazyText& text) {
  if (open_block_ != part.kind) {
    close_block(text);
    open_block_ = part.kind;
    text.add(named_event("content_block_start", {{"index", blocks_++}, {"content_block", empty_block(part)}}));
  }
  text.add(named_event("content_block_delta", {{"index", blocks_ - 1}, {"delta", block_delta(part)}}));
  if (part.kind == AnswerPart::Kind::ToolCall) close_block(text);
  silent_tokens_ = 0;
}

void MessagesReply::close_block(LazyText& text) {
  if (open_block_ == AnswerPart::Kind::Reasoning) {
    const Json delta{{"type", "signature_delta"}, {"signature", kSignature}};
    text.add(named_event("content_block_delta", {{"index", blocks_ - 1}, {"delta", delta}}));
  }
  if (std::exchange(open_block_, std::nullopt)) text.add(named_event("content_block_stop", {{"index", blocks_ - 1}}));
}

// An empty answer gets an empty block, since clients read the first without looking.
void MessagesReply::finish(LazyText& text) {
  if (work_.streams) {
    if (blocks_ == 0) stream_part({}, text);
    close_block(text);
    text.add(named_event("message_delta", {{"delta", ending_json()}, {"usage", usage_json()}}));
    return text.add(named_event("message_stop", Json::object()));
  }
  if (parts_.empty()) parts_.emplace_back();
  std::vector<std::string> blocks;
  for (const AnswerPart& part : parts_) blocks.push_back(whole_block(part));
  Json message = message_json(0);
  message.update(ending_json());
  message["usage"] = usage_json();
  text.add(with_member(message, "content", fmt::format("[{}]", fmt::join(blocks, ","))));
}

std::string MessagesReply::failure_event(const ApiError& error) {
  return "event: error\n" + stream_event(anthropic_error_json(error));
}

Json MessagesReply::message_json(size_t prompt_tokens) const {
  return {{"id", id_},
          {"type", "message"},
          {"role", "assistant"},
          {"model", model_},
          {"stop_reason", nullptr},
          {"stop_sequence", nullptr},
          {"usage", {{"input_tokens", prompt_tokens}, {"output_tokens", 0}}}};
}

Json MessagesReply::ending_json() const {
  if (end_->reason == FinishReason::Length) return {{"stop_reason", "max_tokens"}, {"stop_sequence", nullptr}};
  if (has_calls_) return {{"stop_reason", "tool_use"}, {"stop_sequence", nullptr}};
  if (end_->stop_string.empty()) return {{"stop_reason", "end_turn"}, {"stop_sequence", nullptr}};
  return {{"stop_reason", "stop_sequence"}, {"stop_sequence", end_->stop_string}};
}

/// Unlike OpenAI's, this count of input tokens leaves out the cached ones.
Json MessagesReply::usage_json() const {
  return {{"input_tokens", std::ssize(*end_->prompt_tokens) - end_->cached_tokens},
          {"cache_read_input_tokens", end_->cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"output_tokens", end_->tokens.size()}};
}

std::string anthropic_error_json(const ApiError& error) {
  return dump_json(
      {{"type", "error"}, {"error", {{"type", anthropic_error_type(error.status)}, {"message", error.what()}}}});
}

}  // namespace lockstep
