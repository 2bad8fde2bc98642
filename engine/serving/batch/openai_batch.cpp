#include "engine/serving/batch/openai_batch.h"

#include <limits>
#include <memory>

#include <nlohmann/json.hpp>

#include "engine/base/excerpt.h"
#include "engine/serving/batch/batch_input.h"
#include "engine/serving/batch/batch_prompt.h"
#include "engine/serving/openai/openai_reply.h"

namespace lockstep {
namespace {

Json body_of_request(const std::vector<JsonField>& fields) {
  return parse_json(find_field(fields, "body")->json, R"(Its "body")");
}

/// Azure's files leave out "/v1", and Mistral's the whole URL.
bool asks_for_chat(const std::vector<JsonField>& fields, const Json& body) {
  const JsonField* url = find_field(fields, "url");
  if (url == nullptr) return body.contains("messages");
  if (url->json.ends_with(R"(/chat/completions")")) return true;
  if (url->json.ends_with(R"(/completions")")) return false;
  throw bad_input(R"(Its "url" must be /v1/chat/completions or /v1/completions, not {}.)", excerpt(url->json, 60));
}

void fill_in_defaults(GenerationOptions& own, const GenerationOptions& batch, const Json& body) {
  const auto fill = [&](auto member, auto... keys) {
    if ((optional_member(body, keys).is_null() && ...)) own.*member = batch.*member;
  };
  using Options = GenerationOptions;
  if (batch.max_new_tokens || batch.max_length) fill(&Options::max_new_tokens, "max_tokens", "max_completion_tokens");
  fill(&Options::max_length, "max_tokens", "max_completion_tokens");
  fill(&Options::min_new_tokens, "min_tokens");
  fill(&Options::min_length, "min_tokens");
  fill(&Options::temperature, "temperature");
  fill(&Options::top_k, "top_k");
  fill(&Options::top_p, "top_p");
  fill(&Options::min_p, "min_p");
  fill(&Options::repetition_penalty, "repetition_penalty");
  fill(&Options::seed, "seed");
  fill(&Options::sequences, "n");
  fill(&Options::stop, "stop");
  fill(&Options::ignore_eos, "ignore_eos");
  fill(&Options::format, "response_format", "structured_outputs", "guided_json", "guided_regex", "guided_choice");
  own.eos_tokens = batch.eos_tokens;
}

Update whole_answer(const SequenceFinished& sequence) {
  const auto prompt_tokens = std::make_shared<const std::vector<TokenId>>(sequence.prompt_tokens);
  Update update = last_update(sequence.sequence, sequence, prompt_tokens, /*was_streamed=*/false);
  update.end->cached_tokens = 0;  // It differs between runs that give the same answer.
  return update;
}

}  // namespace

bool is_openai_request(const BatchOptions& options, const std::vector<JsonField>& fields) {
  if (find_field(fields, "custom_id") == nullptr || find_prompt_field(options, fields) != nullptr) return false;
  const JsonField* body = find_field(fields, "body");
  return body != nullptr && body->json.starts_with('{');
}

OpenAiCall read_openai_request(const BatchOptions& options, const std::vector<JsonField>& fields) try {
  const Json body = body_of_request(fields);
  const Parameters parameters(body, JsonView(find_field(fields, "body")->json));
  OpenAiCall call = asks_for_chat(fields, body) ? read_chat_call(parameters) : read_completion_call(parameters);
  if (call.is_chat && options.system) add_system_message(call.work.prompts.front(), *options.system);
  if (call.work.prompts.size() != 1) throw bad_input("body.prompt holds several prompts. Give each a line.");
  if (call.work.options.top_logprobs) throw bad_input("body.logprobs is not supported in a batch.");
  if (call.work.options.prompt_logprobs)
    throw bad_input("body.prompt_logprobs, or an echo of token ids, is not supported in a batch.");
  call.work.streams = false;
  fill_in_defaults(call.work.options, options.generation, body);
  return call;
} catch (const ApiError& error) {
  throw bad_input("body.{}", error.what());
}

std::string openai_request_digest(const std::vector<JsonField>& fields) {
  return text_digest(dump_json(body_of_request(fields)));
}

Json openai_body(OpenAiCall call, std::vector<Update> scores, const std::vector<SequenceFinished>& sequences,
                 const std::string& model) {
  OpenAiReply reply(std::move(call), model);
  LazyText lazy;
  for (Update& update : scores) reply.add(std::move(update), lazy);
  for (const SequenceFinished& sequence : sequences) reply.add(whole_answer(sequence), lazy);
  reply.finish(lazy);
  std::string text;
  lazy.fill(text, std::numeric_limits<size_t>::max());
  return Json::parse(text);
}

std::string openai_response(OpenAiCall call, const std::vector<SequenceFinished>& sequences, const std::string& model,
                            const std::string& digest) {
  const char* kind = call.is_chat ? "chatcmpl-" : "cmpl-";
  Json body = openai_body(std::move(call), {}, sequences, model);
  body["id"] = kind + digest;
  body["created"] = 0;
  for (Json& choice : body["choices"]) {
    if (choice.contains("seed") && !sequences.front().sampled) choice["seed"] = 0;  // A greedy answer has any.
  }
  return dump_json({{"status_code", 200}, {"request_id", "req_" + digest}, {"body", std::move(body)}});
}

}  // namespace lockstep
