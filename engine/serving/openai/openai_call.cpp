#include "engine/serving/openai/openai_call.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "engine/serving/openai/chat_prompt.h"
#include "engine/serving/output_format.h"

namespace lockstep {
namespace {

constexpr int kMaxChoices = 128;
constexpr int kCompletionTokens = 16;  // OpenAI's default
constexpr double kMaxPenalty = 2;

GenerationOptions read_options(Parameters& parameters, const OpenAiCall& call) {
  GenerationOptions options = read_common_options(parameters, Dialect::OpenAi);
  const int least_tokens = call.is_chat && !call.prompt_logprobs ? 1 : 0;
  options.max_new_tokens = parameters.count("max_tokens", least_tokens);
  if (const auto tokens = parameters.count("max_completion_tokens", least_tokens)) options.max_new_tokens = tokens;
  options.min_new_tokens = parameters.count("min_tokens", 0);
  options.sequences = parameters.count("n", 1, kMaxChoices).value_or(1);
  options.min_p = parameters.number("min_p", 0, 1);
  options.repetition_penalty = parameters.number("repetition_penalty", 0.01, 100);
  options.presence_penalty = parameters.number("presence_penalty", -kMaxPenalty, kMaxPenalty).value_or(0);
  options.frequency_penalty = parameters.number("frequency_penalty", -kMaxPenalty, kMaxPenalty).value_or(0);
  options.logit_bias = read_logit_bias(parameters);
  options.stop_tokens = parameters.token_ids("stop_token_ids");
  options.format = read_output_format(parameters).value_or(OutputFormat());
  options.prompt_logprobs = call.prompt_logprobs;
  return options;
}

OpenAiCall read_delivery(Parameters& parameters) {
  OpenAiCall call{.token_ids = parameters.flag("return_token_ids").value_or(false),
                  .prompt_logprobs = parameters.count("prompt_logprobs", 0, kMaxTopLogprobs)};
  if (call.prompt_logprobs && parameters.flag("stream").value_or(false)) {
    throw parameters.invalid("stream", "false when prompt_logprobs is given");
  }
  if (const Json* given = parameters.value("stream_options")) {
    call.stream_usage = Parameters(*given, "stream_options").flag("include_usage").value_or(false);
  }
  ignore_openai_bookkeeping(parameters);
  parameters.ignore("request_id");
  parameters.unsupported("skip_special_tokens", {"true"});
  return call;
}

std::optional<Prompt> as_prompt(const Json& value) {
  const auto is_token = [](const Json& id) {
    return id.is_number_unsigned() && id.get<uint64_t>() <= Parameters::kMany;
  };
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_array() || value.empty() || !std::ranges::all_of(value, is_token)) return std::nullopt;
  return value.get<std::vector<TokenId>>();
}

std::vector<Prompt> read_prompts(Parameters& parameters) {
  const auto refusal = [&] {
    return parameters.invalid("prompt", "a string, a list of token ids, or a list of either");
  };
  const Json* given = parameters.value("prompt");
  if (given == nullptr) throw refusal();
  if (std::optional<Prompt> only = as_prompt(*given)) return {std::move(*only)};
  if (!given->is_array() || given->empty()) throw refusal();
  std::vector<Prompt> prompts;
  for (const Json& element : *given) {
    std::optional<Prompt> prompt = as_prompt(element);
    if (!prompt) throw refusal();
    prompts.push_back(std::move(*prompt));
  }
  return prompts;
}

}  // namespace

OpenAiCall read_chat_call(Parameters parameters) {
  OpenAiCall call = read_delivery(parameters);
  call.is_chat = true;
  GenerationOptions options = read_options(parameters, call);
  const int alternatives = parameters.count("top_logprobs", 0, kMaxTopLogprobs).value_or(0);
  if (parameters.flag("logprobs").value_or(false)) {
    options.top_logprobs = alternatives;
  } else if (alternatives > 0) {
    throw parameters.invalid("logprobs", "true when top_logprobs is given");
  }
  parameters.unsupported("functions");
  parameters.unsupported("function_call", {R"("none")", R"("auto")"});
  parameters.unsupported("verbosity", {R"("medium")"});
  parameters.unsupported("add_special_tokens", {"false"});
  parameters.ignore("prediction");  // A hint for speed.
  parameters.unsupported("modalities", {R"(["text"])"});
  ChatPrompt prompt = read_chat_prompt(parameters);
  options.chat = std::move(prompt.options);
  call.work = checked_work({std::move(prompt.messages)}, std::move(options));
  read_routing(parameters, call.work);
  parameters.refuse_the_rest();
  return call;
}

OpenAiCall read_completion_call(Parameters parameters) {
  OpenAiCall call = read_delivery(parameters);
  GenerationOptions options = read_options(parameters, call);
  options.max_new_tokens = options.max_new_tokens.value_or(kCompletionTokens);
  options.top_logprobs = parameters.count("logprobs", 0, kMaxTopLogprobs);
  parameters.unsupported("suffix", {R"("")"});
  parameters.unsupported("best_of", {"1", std::to_string(options.sequences).c_str()});
  options.add_special_tokens = parameters.flag("add_special_tokens").value_or(true);
  call.echo = parameters.flag("echo").value_or(false);
  std::vector<Prompt> prompts = read_prompts(parameters);
  const auto is_text = [](const Prompt& prompt) { return std::holds_alternative<std::string>(prompt); };
  if (call.echo && (options.top_logprobs || !std::ranges::all_of(prompts, is_text))) {
    // The scores also spell a prompt of token ids.
    options.prompt_logprobs = std::max(options.top_logprobs.value_or(0), call.prompt_logprobs.value_or(0));
  }
  call.work = checked_work(std::move(prompts), options);
  read_routing(parameters, call.work);
  parameters.refuse_the_rest();
  return call;
}

}  // namespace lockstep
