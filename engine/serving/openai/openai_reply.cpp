#include "engine/serving/openai/openai_reply.h"

#include <algorithm>
#include <ctime>
#include <span>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engine/base/hash.h"
#include "engine/base/unicode/utf8.h"
#include "engine/serving/conversation.h"

namespace lockstep {
namespace {

int64_t count_characters(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
}

/// Part of a character is spelt as OpenAI does, "bytes:\xe2\x80", so that different tokens stay different.
std::string spelling(const TokenSpelling& token) {
  if (token.bytes.empty()) return fmt::format("token_id:{}", token.id);
  if (!utf8::find_invalid(token.bytes)) return token.bytes;
  std::string text = "bytes:";
  for (const char byte : token.bytes) text += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return text;
}

Json chat_token_json(const Score& score) {
  return {{"token", spelling(*score.token)},
          {"logprob", score.logprob},
          {"bytes", std::vector<uint8_t>(score.token->bytes.begin(), score.token->bytes.end())}};
}

Json chat_scores_json(const Scores& scores) {
  Json json = chat_token_json(scores.front());
  Json& top_k = json["top_logprobs"] = Json::array();
  for (const Score& score : std::span(scores).subspan(1)) top_k.push_back(chat_token_json(score));
  return json;
}

/// With the chosen token. Of tokens that spell the same, the most likely stands.
Json completion_scores_json(const Scores& scores) {
  Json json = Json::object();
  for (const Score& score : std::span(scores).subspan(1)) json.emplace(spelling(*score.token), score.logprob);
  json.emplace(spelling(*scores.front().token), scores.front().logprob);
  return json;
}

/// Without the closing brace, so that more fields can follow.
std::string open_object(const Json& fields) {
  std::string text = dump_json(fields);
  text.pop_back();
  return text;
}

/// Adds the field `name`, which is a list, after `separator`.
void add_list_field(LazyText& text, char separator, std::string_view name, size_t count,
                    std::function<std::string(size_t)> item) {
  text.add(fmt::format(R"({}"{}":[)", separator, name));
  text.add_list(count, std::move(item));
  text.add("]");
}

}  // namespace

std::string OpenAiReply::Entry::text_of(AnswerPart::Kind kind) const {
  std::string text;
  for (const AnswerPart& part : parts) {
    if (part.kind == kind) text += part.text;
  }
  return text;
}

int OpenAiReply::Entry::calls() const {
  return earlier_calls + static_cast<int>(std::ranges::count(parts, AnswerPart::Kind::ToolCall, &AnswerPart::kind));
}

OpenAiReply::OpenAiReply(OpenAiCall call, const std::string& model)
    : call_(std::move(call)), unsent_(call_.work.choices()) {
  const char* chat_object = call_.work.streams ? "chat.completion.chunk" : "chat.completion";
  const Json fields{{"id", fresh_id(call_.is_chat ? "chatcmpl-" : "cmpl-")},
                    {"object", call_.is_chat ? chat_object : "text_completion"},
                    {"created", std::time(nullptr)},
                    {"model", model}};
  opening_ = open_object(fields) + R"(,"choices":[)";
  for (int index = 0; Entry & entry : unsent_) entry.index = index++;
}

void OpenAiReply::add(Update update, LazyText& text) {
  Entry& entry = unsent_.at(update.choice);
  const int64_t characters = update.scores.empty() ? 0 : count_characters(update.scores.front().token->bytes);
  for (const AnswerPart& part : update.take_parts()) append(entry.parts, part);
  if (!update.scores.empty()) entry.scores.push_back(std::move(update.scores));
  if (update.end) {
    count_usage(update.choice, *update.end);
    entry.end = std::move(update.end);
  }
  if (!call_.work.streams || (echo_of(entry).empty() && entry.parts.empty() && entry.scores.empty() && !entry.end))
    return;
  text.add("data: " + opening_);
  Entry next{
      .index = entry.index, .is_first = false, .offset = entry.offset + characters, .earlier_calls = entry.calls()};
  write_entry(std::exchange(entry, std::move(next)), text);
  text.add(call_.stream_usage ? "],\"usage\":null}\n\n" : "]}\n\n");
}

void OpenAiReply::finish(LazyText& text) {
  const std::string closing = fmt::format(R"(],"usage":{}}})", usage_json());
  if (call_.work.streams) {
    if (call_.stream_usage) text.add(stream_event(opening_ + closing));
    return text.add(stream_event("[DONE]"));
  }
  text.add(opening_);
  for (Entry& entry : unsent_) {
    if (entry.index > 0) text.add(",");
    write_entry(std::move(entry), text);
  }
  text.add(closing);
}

void OpenAiReply::count_usage(int choice, const Answer& answer) {
  completion_tokens_ += answer.tokens.size();
  reasoning_tokens_ += answer.reasoning_tokens;
  if (choice % call_.work.options.sequences > 0) return;  // A prompt counts once.
  prompt_tokens_ += answer.prompt_tokens->size();
  cached_tokens_ += answer.cached_tokens;
}

std::string OpenAiReply::usage_json() const {
  return dump_json({{"prompt_tokens", prompt_tokens_},
                    {"completion_tokens", completion_tokens_},
                    {"total_tokens", prompt_tokens_ + completion_tokens_},
                    {"prompt_tokens_details", {{"cached_tokens", cached_tokens_}}},
                    {"completion_tokens_details", {{"reasoning_tokens", reasoning_tokens_}}}});
}

std::string_view OpenAiReply::echo_of(const Entry& entry) const {
  if (!call_.echo || !entry.is_first) return {};
  return std::get<std::string>(call_.work.prompts.at(entry.index / call_.work.options.sequences));
}

Json OpenAiReply::message_json(const Entry& entry) const {
  Json message = Json::object();
  if (entry.is_first) message["role"] = "assistant";
  const std::string content = entry.text_of(AnswerPart::Kind::Content);
  const std::string reasoning = entry.text_of(AnswerPart::Kind::Reasoning);
  if (entry.is_first || !content.empty())
    message["content"] = content.empty() && entry.calls() > 0 ? Json() : Json(content);
  if (!reasoning.empty()) message["reasoning_content"] = reasoning;
  for (int index = entry.earlier_calls; const AnswerPart& part : entry.parts) {
    if (part.kind != AnswerPart::Kind::ToolCall) continue;
    Json call{{"type", "function"}, {"function", {{"name", part.tool}, {"arguments", part.text}}}};
    if (call_.work.streams) {
      call.update({{"id", fresh_call_id()}, {"index", index++}});
    } else {  // The same answer gives the same choice, so that a batch's results can be compared.
      const uint64_t answer = hash_combine(entry.end->logits_digest, entry.end->prompt_tokens->size());
      call["id"] = call_id_of(hash_combine(hash_combine(answer, entry.index), index++));
    }
    message["tool_calls"].push_back(std::move(call));
  }
  return message;
}

std::string OpenAiReply::leading_fields(const Entry& entry) const {
  Json json{{"index", entry.index}, {"finish_reason", entry.end ? Json(to_string(entry.end->reason)) : Json()}};
  if (entry.end && entry.end->reason == FinishReason::Stop && entry.calls() > 0) json["finish_reason"] = "tool_calls";
  if (entry.scores.empty()) json["logprobs"] = nullptr;
  if (call_.is_chat) {
    json[call_.work.streams ? "delta" : "message"] = message_json(entry);
  } else {
    json["text"] = std::string(echo_of(entry)) + entry.text_of(AnswerPart::Kind::Content);
  }
  if (entry.end && call_.token_ids) {
    json["logits_digest"] = fmt::format("{:016x}", entry.end->logits_digest);
    json["seed"] = entry.end->seed;
  }
  return open_object(json);
}

void OpenAiReply::write_entry(Entry source, LazyText& text) const {
  const auto entry = std::make_shared<Entry>(std::move(source));
  text.add_list(1, [this, entry](size_t /*only*/) { return leading_fields(*entry); });
  if (!entry->scores.empty()) write_logprobs(entry, text);
  if (entry->end && call_.token_ids) {
    add_list_field(text, ',', "prompt_token_ids", entry->end->prompt_tokens->size(),
                   [entry](size_t at) { return std::to_string((*entry->end->prompt_tokens)[at]); });
    add_list_field(text, ',', "token_ids", entry->end->tokens.size(),
                   [entry](size_t at) { return std::to_string(entry->end->tokens[at]); });
  }
  text.add("}");
}

void OpenAiReply::write_logprobs(const std::shared_ptr<Entry>& entry, LazyText& text) const {
  const auto add_field = [&](char separator, std::string_view name, std::function<Json(const Scores&)> item) {
    add_list_field(text, separator, name, entry->scores.size(),
                   [entry, item = std::move(item)](size_t at) { return dump_json(item(entry->scores[at])); });
  };
  text.add(R"(,"logprobs":)");
  if (call_.is_chat) {
    add_field('{', "content", chat_scores_json);
    return text.add(R"(,"refusal":null})");
  }
  add_field('{', "tokens", [](const Scores& scores) { return spelling(*scores.front().token); });
  add_field(',', "token_logprobs", [](const Scores& scores) { return scores.front().logprob; });
  add_field(',', "top_logprobs", completion_scores_json);
  add_field(',', "text_offset", [entry](const Scores& scores) {
    return std::exchange(entry->offset, entry->offset + count_characters(scores.front().token->bytes));
  });
  text.add("}");
}

}  // namespace lockstep
