#include "engine/serving/openai/openai_reply.h"

#include <algorithm>
#include <ctime>
#include <span>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engine/base/hash.h"
#include "engine/serving/conversation.h"
#include "engine/serving/openai/score_json.h"

namespace lockstep {
namespace {

int64_t count_characters(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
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
  if (update.scores_prompt) return entry.prompt_scores.push_back(std::move(update.scores));
  const bool echoes = call_.echo && entry.is_first;
  if (echoes && entry.scores.empty() && call_.work.options.top_logprobs)
    entry.offset = count_characters(echo_of(entry));
  const int64_t characters = update.scores.empty() ? 0 : count_characters(update.scores.front().token->bytes);
  for (const AnswerPart& part : update.take_parts()) append(entry.parts, part);
  if (!update.scores.empty()) entry.scores.push_back(std::move(update.scores));
  if (update.end) {
    count_usage(update.choice, *update.end);
    entry.end = std::move(update.end);
  }
  if (!call_.work.streams || (!echoes && entry.parts.empty() && entry.scores.empty() && !entry.end)) return;
  text.add("data: " + opening_);
  Entry next{
      .index = entry.index, .is_first = false, .offset = entry.offset + characters, .earlier_calls = entry.calls()};
  write_entry(std::make_shared<Entry>(std::exchange(entry, std::move(next))), text);
  text.add(call_.stream_usage ? "],\"usage\":null}\n\n" : "]}\n\n");
}

void OpenAiReply::finish(LazyText& text) {
  const std::string usage = fmt::format(R"(],"usage":{})", usage_json());
  if (call_.work.streams) {
    if (call_.stream_usage) text.add(stream_event(opening_ + usage + "}"));
    return text.add(stream_event("[DONE]"));
  }
  text.add(opening_);
  const auto first = std::make_shared<Entry>(std::move(unsent_.front()));
  write_entry(first, text);
  for (Entry& entry : std::span(unsent_).subspan(1)) {
    text.add(",");
    write_entry(std::make_shared<Entry>(std::move(entry)), text);
  }
  text.add(usage);
  if (call_.is_chat) write_prompt_logprobs(first, text);
  if (call_.token_ids && first->end->recipe) text.add(R"(,"lockstep":)" + *first->end->recipe);
  text.add("}");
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

bool OpenAiReply::has_logprobs(const Entry& entry) const {
  return !entry.scores.empty() || (call_.echo && entry.is_first && call_.work.options.top_logprobs);
}

std::string OpenAiReply::echo_of(const Entry& entry) const {
  if (!call_.echo || !entry.is_first) return {};
  const Prompt& prompt = call_.work.prompts.at(entry.index / call_.work.options.sequences);
  if (const auto* text = std::get_if<std::string>(&prompt)) return *text;
  std::string spelt;
  for (const Scores& scores : entry.prompt_scores) spelt += scores.front().token->bytes;
  return spelt;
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
  if (!has_logprobs(entry)) json["logprobs"] = nullptr;
  if (call_.is_chat) {
    json[call_.work.streams ? "delta" : "message"] = message_json(entry);
  } else {
    json["text"] = echo_of(entry) + entry.text_of(AnswerPart::Kind::Content);
  }
  if (entry.end && call_.token_ids) {
    json["logits_digest"] = fmt::format("{:016x}", entry.end->logits_digest);
    json["seed"] = entry.end->seed;
  }
  return open_object(json);
}

void OpenAiReply::write_entry(const std::shared_ptr<Entry>& entry, LazyText& text) const {
  text.add_list(1, [this, entry](size_t /*only*/) { return leading_fields(*entry); });
  if (has_logprobs(*entry)) write_logprobs(entry, text);
  if (!call_.is_chat) write_prompt_logprobs(entry, text);
  if (entry->end && call_.token_ids) {
    add_list_field(text, ',', "prompt_token_ids", entry->end->prompt_tokens->size(),
                   [entry](size_t at) { return std::to_string((*entry->end->prompt_tokens)[at]); });
    add_list_field(text, ',', "token_ids", entry->end->tokens.size(),
                   [entry](size_t at) { return std::to_string(entry->end->tokens[at]); });
  }
  text.add("}");
}

void OpenAiReply::write_logprobs(const std::shared_ptr<Entry>& entry, LazyText& text) const {
  // Each item gets its scores, and whether anything predicted its token.
  const size_t echoed = call_.echo ? entry->prompt_scores.size() : 0;
  const auto add_field = [&](char separator, std::string_view name, std::function<Json(const Scores&, bool)> item) {
    add_list_field(text, separator, name, echoed + entry->scores.size(),
                   [entry, echoed, item = std::move(item)](size_t at) {
                     return dump_json(at < echoed ? item(entry->prompt_scores[at], at > 0)
                                                  : item(entry->scores[at - echoed], true));
                   });
  };
  text.add(R"(,"logprobs":)");
  if (call_.is_chat) {
    add_field('{', "content", [](const Scores& scores, bool /*is_predicted*/) { return chat_scores_json(scores); });
    return text.add(R"(,"refusal":null})");
  }
  add_field('{', "tokens",
            [](const Scores& scores, bool /*is_predicted*/) { return spelling_of(*scores.front().token); });
  add_field(',', "token_logprobs", [](const Scores& scores, bool is_predicted) {
    return is_predicted ? Json(scores.front().logprob) : Json();
  });
  add_field(',', "top_logprobs",
            [count = call_.work.options.top_logprobs.value_or(0)](const Scores& scores, bool is_predicted) {
              return is_predicted ? completion_scores_json(scores, count) : Json();
            });
  // Offsets count back from the prompt's end, since its text lacks a BOS token.
  for (const Scores& scores : std::span(entry->prompt_scores).first(echoed))
    entry->offset -= count_characters(scores.front().token->bytes);
  add_field(',', "text_offset", [entry](const Scores& scores, bool /*is_predicted*/) {
    return std::max<int64_t>(
        0, std::exchange(entry->offset, entry->offset + count_characters(scores.front().token->bytes)));
  });
  text.add("}");
}

void OpenAiReply::write_prompt_logprobs(const std::shared_ptr<Entry>& entry, LazyText& text) const {
  if (!call_.prompt_logprobs) return;
  add_list_field(text, ',', "prompt_logprobs", entry->prompt_scores.size(),
                 [entry, count = *call_.prompt_logprobs](size_t at) {
                   return dump_json(at > 0 ? prompt_scores_json(entry->prompt_scores[at], count) : Json());
                 });
}

}  // namespace lockstep
