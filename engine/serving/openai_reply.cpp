#include "engine/serving/openai_reply.h"

#include <algorithm>
#include <ctime>
#include <random>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engine/text/utf8.h"

namespace lockstep {
namespace {

std::string random_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

int64_t count_characters(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
}

/// Part of a character is spelt as OpenAI does, "bytes:\xe2\x80", so that different tokens stay different.
std::string spelling(const ScoredToken& token) {
  if (token.bytes.empty()) return fmt::format("token_id:{}", token.token);
  if (!utf8::find_invalid(token.bytes)) return token.bytes;
  std::string text = "bytes:";
  for (const char byte : token.bytes) text += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return text;
}

Json chat_token_json(const ScoredToken& token) {
  return {{"token", spelling(token)},
          {"logprob", token.logprob},
          {"bytes", std::vector<uint8_t>(token.bytes.begin(), token.bytes.end())}};
}

Json chat_scores_json(const TokenScores& scores) {
  Json json = chat_token_json(scores.chosen);
  Json& likeliest = json["top_logprobs"] = Json::array();
  for (const ScoredToken& token : scores.likeliest) likeliest.push_back(chat_token_json(token));
  return json;
}

/// With the chosen token. Of tokens that spell the same, the likeliest stands.
Json completion_scores_json(const TokenScores& scores) {
  Json json = Json::object();
  for (const ScoredToken& token : scores.likeliest) json.emplace(spelling(token), token.logprob);
  json.emplace(spelling(scores.chosen), scores.chosen.logprob);
  return json;
}

const char* error_type(HttpStatus status) {
  if (status == HttpStatus::Unauthorized) return "authentication_error";
  if (status == HttpStatus::TooManyRequests) return "rate_limit_error";
  return status < HttpStatus::InternalError ? "invalid_request_error" : "server_error";
}

}  // namespace

OpenAiReply::OpenAiReply(OpenAiCall call, std::string model)
    : call_(std::move(call)),
      model_(std::move(model)),
      id_((call_.is_chat ? "chatcmpl-" : "cmpl-") + random_id()),
      created_(std::time(nullptr)),
      choices_(call_.work.choices()) {}

std::string OpenAiReply::add(const Call::Update& update) {
  Choice& choice = choices_.at(update.choice);
  // Not before the job has taken the prompt, which bounds the size of these copies.
  if (call_.echo && !std::exchange(choice.echoed, true)) {
    choice.text = std::get<std::string>(call_.work.prompts.at(update.choice / call_.work.options.sequences));
  }
  if (const auto* token = std::get_if<TokenGenerated>(&update.news)) {
    choice.text += token->text;
    if (token->scores) {
      choice.pieces.push_back({*token->scores, choice.characters});
      choice.characters += count_characters(token->scores->chosen.bytes);
    }
  } else {
    choice.end = std::get<SequenceFinished>(update.news);
  }
  if (!call_.stream || (choice.text.empty() && choice.pieces.empty() && !choice.end)) return "";
  std::string event = stream_event(dump_json(envelope(Json::array({choice_json(update.choice)}))));
  choice.text.clear();
  choice.pieces.clear();
  choice.begun = true;
  return event;
}

std::string OpenAiReply::finish() const {
  Json reply = envelope(Json::array());
  reply["usage"] = usage_json();
  if (call_.stream) return (call_.stream_usage ? stream_event(dump_json(reply)) : "") + stream_event("[DONE]");
  for (int index = 0; index < std::ssize(choices_); ++index) reply["choices"].push_back(choice_json(index));
  return dump_json(reply);
}

Json OpenAiReply::envelope(Json choices) const {
  const char* chat_object = call_.stream ? "chat.completion.chunk" : "chat.completion";
  Json json{{"id", id_},
            {"object", call_.is_chat ? chat_object : "text_completion"},
            {"created", created_},
            {"model", model_},
            {"choices", std::move(choices)}};
  if (call_.stream_usage) json["usage"] = nullptr;
  return json;
}

Json OpenAiReply::choice_json(int index) const {
  const Choice& choice = choices_[index];
  Json json{{"index", index},
            {"logprobs", choice.pieces.empty() ? Json() : logprobs_json(choice)},
            {"finish_reason", choice.end ? Json(to_string(choice.end->reason)) : Json()}};
  if (call_.is_chat) {
    Json& message = json[call_.stream ? "delta" : "message"] = Json::object();
    if (!choice.begun) message["role"] = "assistant";
    if (!choice.begun || !choice.text.empty()) message["content"] = choice.text;
  } else {
    json["text"] = choice.text;
  }
  if (choice.end && call_.token_ids) {
    json["prompt_token_ids"] = choice.end->prompt_tokens;
    json["token_ids"] = choice.end->tokens;
    json["logits_digest"] = fmt::format("{:016x}", choice.end->logits_digest);
    json["seed"] = choice.end->seed;
  }
  return json;
}

Json OpenAiReply::logprobs_json(const Choice& choice) const {
  Json json;
  for (const auto& [scores, offset] : choice.pieces) {
    if (call_.is_chat) {
      json["content"].push_back(chat_scores_json(scores));
      json["refusal"] = nullptr;
    } else {
      json["tokens"].push_back(spelling(scores.chosen));
      json["token_logprobs"].push_back(scores.chosen.logprob);
      json["top_logprobs"].push_back(completion_scores_json(scores));
      json["text_offset"].push_back(offset);
    }
  }
  return json;
}

Json OpenAiReply::usage_json() const {
  size_t prompt = 0;
  size_t cached = 0;
  size_t completion = 0;
  for (const Choice& choice : choices_) {
    const SequenceFinished& end = choice.end.value();
    completion += end.tokens.size();
    if (end.sequence > 0) continue;  // A prompt counts once.
    prompt += end.prompt_tokens.size();
    cached += end.cached_tokens;
  }
  return {{"prompt_tokens", prompt},
          {"completion_tokens", completion},
          {"total_tokens", prompt + completion},
          {"prompt_tokens_details", {{"cached_tokens", cached}}}};
}

std::string error_json(const ApiError& error) {
  const Json fields{{"message", error.what()},
                    {"type", error_type(error.status)},
                    {"param", error.field.empty() ? Json() : Json(error.field)},
                    {"code", error.code}};
  return dump_json({{"error", fields}});
}

std::string stream_event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

}  // namespace lockstep
