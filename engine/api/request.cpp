#include "engine/api/request.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "engine/api/request_memory.h"
#include "engine/base/overloaded.h"
#include "engine/base/units.h"

namespace lockstep {
namespace {

constexpr int kMaxSequences = 1024;
constexpr size_t kMaxStopStrings = 64;
constexpr size_t kMaxStopBytes = size_t{256} << 10;
constexpr size_t kMaxBiases = 4096;
constexpr size_t kMaxStopTokens = 256;

template <typename T, typename Accepts>
void check(std::optional<T> value, std::string_view option, std::string_view expected, Accepts accepts) {
  if (value && !accepts(*value)) throw bad_input("{} must be {}, not {}.", option, expected, *value);
}

size_t stop_bytes(const GenerationOptions& options) {
  size_t bytes = 0;
  for (const std::string& stop : options.stop) bytes += stop.size();
  return bytes;
}

size_t message_bytes(const ChatMessage& message) {
  size_t bytes = sizeof message + message.role.size() + message.content.size() + message.tool_call_id.size() +
                 message.name.size() + (message.reasoning ? message.reasoning->size() : 0);
  for (const ToolCall& call : message.tool_calls) {
    bytes += sizeof call + call.id.size() + call.name.size() + call.arguments.size();
  }
  return bytes;
}

size_t chat_bytes(const ChatOptions& chat) {
  return chat.tools.size() + chat.required_tool.size() + chat.reasoning_effort.size() + chat.template_kwargs.size() +
         chat.prefill.size();
}

}  // namespace

void validate(const GenerationOptions& options) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const auto positive = [](double value) { return value > 0 && value <= kLargest; };
  const auto from_zero = [](double value) { return value >= 0 && value <= kLargest; };
  const auto probability = [](double value) { return value >= 0 && value <= 1; };
  if (options.prompt_logprobs || options.dialect == Dialect::OpenAi) {
    check(options.max_new_tokens, "max-new-tokens", "at least 0", from_zero);
  } else {
    check(options.max_new_tokens, "max-new-tokens", "at least 1", positive);
  }
  check(options.max_length, "max-length", "at least 1", positive);
  check(options.min_new_tokens, "min-new-tokens", "at least 0", from_zero);
  check(options.min_length, "min-length", "at least 0", from_zero);
  check(options.temperature, "temperature", "0 (greedy) or above", from_zero);
  check(options.top_k, "top-k", "0 (off) or above", from_zero);
  check(options.top_p, "top-p", "from 0 to 1", probability);
  check(options.min_p, "min-p", "from 0 to 1", probability);
  check(options.repetition_penalty, "repetition-penalty", "above 0", positive);
  const auto finite = [](double value) { return std::abs(value) <= kLargest; };
  check<double>(options.presence_penalty, "The presence penalty", "finite", finite);
  check<double>(options.frequency_penalty, "The frequency penalty", "finite", finite);
  for (const TokenBias& entry : options.logit_bias) check<double>(entry.bias, "A logit's bias", "finite", finite);
  for (const std::optional<int> top : {options.top_logprobs, options.prompt_logprobs}) {
    check(top, "The number of top log-probabilities", fmt::format("from 0 to {}", kMaxTopLogprobs),
          [](int count) { return count >= 0 && count <= kMaxTopLogprobs; });
  }
  if (options.sequences < 1 || options.sequences > kMaxSequences) {
    throw bad_input("num-return-sequences must be from 1 to {}, not {}.", kMaxSequences, options.sequences);
  }
  if (options.stop.size() > kMaxStopStrings) throw bad_input("A request may have {} stop strings.", kMaxStopStrings);
  if (std::ranges::any_of(options.stop, &std::string::empty)) throw bad_input("A stop string cannot be empty.");
  if (stop_bytes(options) > kMaxStopBytes)
    throw bad_input("A request's stop strings may take {}.", format_bytes(kMaxStopBytes));
  if (options.logit_bias.size() > kMaxBiases) throw bad_input("A request may bias {} tokens.", kMaxBiases);
  if (options.stop_tokens.size() > kMaxStopTokens)
    throw bad_input("A request may have {} stop tokens.", kMaxStopTokens);
  if (grammar_source_bytes(options) > kMaxGrammarSourceBytes) {
    throw bad_input("The output format and the tools that it covers have {}, and may have {}.",
                    format_bytes(grammar_source_bytes(options)), format_bytes(kMaxGrammarSourceBytes));
  }
  if (options.needs_grammar() && (options.ignore_eos || options.min_new_tokens > 0 || options.min_length > 0)) {
    throw bad_input("A structured answer ends when it is complete, so it takes neither ignore-eos nor a least length.");
  }
}

void set_encoded_prompt(Request& request, std::vector<TokenId> tokens) {
  request.encodes_chat = is_chat(request);
  request.prompt = std::move(tokens);
}

std::vector<BegunSequence> sequences_of(const Request& request) {
  std::vector<BegunSequence> sequences = request.begun;
  for (int index = 0; request.begun.empty() && index < request.options.sequences; ++index) sequences.push_back({index});
  return sequences;
}

size_t prompt_bytes(const Prompt& prompt) {
  const auto of_messages = [](const std::vector<ChatMessage>& messages) {
    size_t bytes = 0;
    for (const ChatMessage& message : messages) bytes += message_bytes(message);
    return bytes;
  };
  return std::visit(Overloaded{of_messages, [](const auto& items) { return std::span(items).size_bytes(); }}, prompt);
}

size_t option_bytes(const GenerationOptions& options) {
  return stop_bytes(options) + std::span(options.logit_bias).size_bytes() +
         std::span(options.stop_tokens).size_bytes() + chat_bytes(options.chat) + options.format.source.size();
}

int64_t grammar_source_bytes(const GenerationOptions& options) {
  return options.needs_grammar() ? std::ssize(options.format.source) + std::ssize(options.chat.tools) : 0;
}

void check_prompt_size(const Prompt& prompt, const ChatOptions& chat, int context) {
  const auto* tokens = std::get_if<std::vector<TokenId>>(&prompt);
  const auto bytes = static_cast<int64_t>(prompt_bytes(prompt) + (tokens == nullptr ? chat_bytes(chat) : 0));
  if (bytes <= max_prompt_bytes(context)) return;
  const std::string size =
      tokens != nullptr ? format_count(std::ssize(*tokens)) + " tokens" : format_bytes(bytes) + " of text";
  throw prompt_too_long(
      fmt::format("its {} are far more than the context of {} tokens holds. Shorten it.", size, format_count(context)));
}

std::string_view to_string(FinishReason reason) {
  if (reason == FinishReason::Stop) return "stop";
  return reason == FinishReason::Length ? "length" : "cancelled";
}

}  // namespace lockstep
