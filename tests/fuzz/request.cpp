#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/serving/anthropic/messages_call.h"
#include "engine/serving/anthropic/messages_reply.h"
#include "engine/serving/batch/batch_input.h"
#include "engine/serving/batch/result_folder.h"
#include "engine/serving/chat/saved_chat.h"
#include "engine/serving/mii/mii.h"
#include "engine/serving/openai/chat_prompt.h"
#include "engine/serving/openai/openai_reply.h"
#include "engine/serving/responses/responses_reply.h"
#include "engine/serving/tokenize_call.h"
#include "engine/serving/verify/recorded_answer.h"
#include "tests/fuzz/target.h"

namespace lockstep::fuzz {
namespace {

/// More would only take time.
constexpr int kMaxAnsweredChoices = 16;

void answer(CallReply&& reply) {
  const Work& work = reply.work();
  if (work.choices() > kMaxAnsweredChoices) return;
  const TokenSpelling half_a_character{1, "\xC3"};
  const Answer end{.prompt_tokens = std::make_shared<std::vector<TokenId>>(2), .tokens = {1}};
  LazyText text;
  for (int choice = 0; choice < work.choices(); ++choice) {
    if (work.options.top_logprobs) reply.add({.choice = choice, .scores = Scores(2, {&half_a_character})}, text);
    if (!work.options.chat.tools.empty())
      reply.add({.choice = choice, .parts = {{AnswerPart::Kind::ToolCall, "{}", "f"}}}, text);
    reply.add({.choice = choice, .text = "a", .end = std::make_unique<Answer>(end)}, text);
  }
  reply.finish(text);
  std::string whole;
  text.fill(whole, whole.max_size());
  require(work.streams || Json::accept(whole), "a reply is JSON");
}

void answer(const OpenAiCall& call) { answer(OpenAiReply(call, "model")); }
void answer(const MiiCall& call) { answer(MiiReply(call)); }
void answer(const ResponsesCall& call) { answer(ResponsesReply(call, "model")); }
void answer(const Work& work) { answer(MessagesReply(work, "model")); }

template <typename Order>
bool serve(std::string_view text, const Json& body, Order (*read)(Parameters)) {
  try {
    return accepts([&] { answer(read(Parameters(body, JsonView(text)))); });
  } catch (const ApiError& error) {
    require(error.status == HttpStatus::BadRequest && Json::accept(error_json(error)), "a refusal is a 400 in JSON");
    return false;
  }
}

bool use_as_batch(const std::filesystem::path& file) {
  bool has_prompt = false;
  for (const BatchRecord& record : read_batch_file(file, {.chat = true})) {
    if (record.problem) continue;
    has_prompt = true;
    const std::string name = result_file_name(record.id);
    require(!name.starts_with('.') && name.size() <= 205 && std::filesystem::path(name).filename() == name,
            "an id names a file of the output folder");
    const std::string written = write_json_record(record.fields);
    const std::vector<JsonRecord> again = read_json_records(written);
    require(again.size() == 1 && write_json_record(again[0].fields) == written, "a result keeps the input's fields");
  }
  return has_prompt;
}

/// The same bytes as a batch's file, answers to verify, a saved chat, and the body for each route of the API.
const Target kRequestTarget("request", [](std::string_view input) {
  static const test::TempFolder kFolder;
  const std::filesystem::path file = kFolder.write("request.json", input);
  bool accepted = use_as_batch(file);
  for (const char* name : {"request.csv", "request.txt"}) use_as_batch(kFolder.write(name, input));
  accepted |= accepts([&] { read_recorded_answers(file); });
  accepts([&] {
    const Json body = parse_json(input, "The body");
    for (const auto read : {&read_chat_call, &read_completion_call}) accepted |= serve(input, body, read);
    for (const auto read : {&read_messages_call, &read_count_tokens_call, &read_tokenize_call, &read_detokenize_call}) {
      accepted |= serve(input, body, read);
    }
    accepted |= serve(input, body, &read_responses_call);
    accepted |= serve(input, body, &read_mii_call);
    accepted |= accepts([&] { load_chat_prompt(file); });
    accepted |= !load_chat(file).empty();
  });
  if (!accepted) throw bad_input("It is no request of any kind.");
});

}  // namespace
}  // namespace lockstep::fuzz
