#include "engine/inference/runtime/requests/input_processor.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>
#include <span>
#include <utility>

#include "engine/base/units.h"
#include "engine/inference/grammar/answer_grammar.h"

namespace lockstep {
namespace {

constexpr int kDefaultNewTokens = 256;
constexpr double kMiiTopP = 0.9;
constexpr size_t kPromptEndTokens = 64;  // More than any template writes to begin an answer.

// A result must fit one frame of the protocol, as JSON.
constexpr int64_t kMaxTokenizedTokens = int64_t{1} << 20;
constexpr int64_t kMaxDetokenizedBytes = int64_t{4} << 20;

Sampling with_options(Sampling defaults, const GenerationOptions& options) {
  if (options.dialect == Dialect::Mii) defaults = {.temperature = 1, .top_p = kMiiTopP};
  if (options.dialect == Dialect::OpenAi && defaults.temperature == 0) defaults.temperature = 1;
  return {options.temperature.value_or(defaults.temperature),
          options.top_k.value_or(defaults.top_k),
          options.top_p.value_or(defaults.top_p),
          options.min_p.value_or(defaults.min_p),
          options.repetition_penalty.value_or(defaults.repetition_penalty),
          options.presence_penalty,
          options.frequency_penalty,
          options.logit_bias,
          options.dialect == Dialect::Mii};
}

/// Then the text must be just what the grammar has matched, with any leading space.
bool is_pattern(const OutputFormat& format) {
  return format.kind == OutputFormat::Kind::Regex || format.kind == OutputFormat::Kind::Choice;
}

std::vector<TokenId> sorted_once(std::vector<TokenId> tokens) {
  std::ranges::sort(tokens);
  return {tokens.begin(), std::unique(tokens.begin(), tokens.end())};
}

}  // namespace

InputProcessor::InputProcessor(const std::filesystem::path& model_folder, const JobPlan& plan)
    : vocabulary_(plan.vocabulary),
      context_(plan.context),
      kv_tokens_(plan.kv_tokens),
      config_(read_generation_config(model_folder, plan.vocabulary)) {
  if (Tokenizer::exists_in(model_folder)) {
    tokenizer_.emplace(model_folder);
    check_tokenizer();
    grammars_.emplace(*tokenizer_, config_.rules.vocabulary);
  }
  config_.suppressed = sorted_once(std::move(config_.suppressed));
  try {
    if (tokenizer_ && ChatTemplate::exists_in(model_folder)) {
      chat_.emplace(model_folder, *tokenizer_, plan.engine.special_tokens_in_messages);
    }
  } catch (const Error& error) {
    no_chat_reason_ = error.what();  // plain prompts do not need the template
  }
}

/// A fine-tune often names its EOS token in the tokenizer alone. And heads are padded with rows that have no token.
void InputProcessor::check_tokenizer() {
  const Tokenizer& tokenizer = tokenizer_.value();
  if (const auto eos = tokenizer.eos_token(); eos && *eos < vocabulary_) config_.eos_tokens.push_back(*eos);
  const auto is_token = [&](TokenId id) {
    return tokenizer.has_token(id) || std::ranges::count(config_.eos_tokens, id) > 0;
  };
  int& rows = config_.rules.vocabulary;
  while (rows > 1 && !is_token(rows - 1)) --rows;
  for (TokenId id = 0; id < rows; ++id) {
    if (!is_token(id)) config_.suppressed.push_back(id);
  }
}

std::vector<TokenId> InputProcessor::encode(const Request& request) const {
  const Prompt& prompt = request.prompt;
  const GenerationOptions& options = request.options;
  check_prompt_size(prompt, options.chat, context_);
  if (const auto* tokens = std::get_if<std::vector<TokenId>>(&prompt)) return *tokens;
  if (!tokenizer_) throw bad_input("The model has no tokenizer files, so it takes token ids only (--prompt-ids).");
  if (const auto* text = std::get_if<std::string>(&prompt)) {
    return tokenizer_->encode(*text, options.add_special_tokens ? SpecialTokens::With : SpecialTokens::Without);
  }
  if (!chat_) throw bad_input("{}", no_chat_reason_);
  const auto& messages = std::get<std::vector<ChatMessage>>(prompt);
  if (request.kind == RequestKind::Generate) chat_->answer_format().check(messages, options.chat);
  return chat_->encode(messages, options.chat);
}

Task InputProcessor::convert(const Request& request) const {
  if (request.options.sequences != 1) throw bad_input("A request that generates nothing has one sequence.");
  Task task{.id = request.id,
            .caller = caller_of(request),
            .prompt = encode(request),
            .sequences = {{}},
            .immediate_text = ""};
  if (std::ssize(task.prompt) > kMaxTokenizedTokens) {
    throw prompt_too_long(fmt::format("it has more than the limit of {} tokens.", format_count(kMaxTokenizedTokens)));
  }
  if (request.kind == RequestKind::Tokenize) return task;
  if (!tokenizer_) throw bad_input("The model has no tokenizer files.");
  check_vocabulary(task.prompt, "The token");
  for (int64_t bytes = 0; const TokenId token : task.prompt) {
    if ((bytes += std::ssize(tokenizer_->bytes_of(token))) <= kMaxDetokenizedBytes) continue;
    throw prompt_too_long(fmt::format("its text has more than the limit of {}.", format_bytes(kMaxDetokenizedBytes)));
  }
  task.immediate_text = tokenizer_->decode(std::exchange(task.prompt, {}), SpecialTokens::With);
  return task;
}

// It reads the prompt's tokens and not its messages, which a request that is resumed no longer has.
std::string InputProcessor::prompt_end(const ChatOptions& options, const Task& task) const {
  const auto end = std::span(task.prompt).last(std::min(task.prompt.size(), kPromptEndTokens + options.prefill.size()));
  return tokenizer_.value().decode(end, SpecialTokens::With);
}

std::optional<response::ParserSetup> InputProcessor::set_up_parser(const ChatOptions& options, const Task& task) const {
  if (!options.parses_answer || !task.is_chat || !chat_) return std::nullopt;
  return chat_->answer_format().parser_setup(prompt_end(options, task), options);
}

std::shared_ptr<const Grammar> InputProcessor::compile_grammar(const GenerationOptions& options,
                                                               const Task& task) const {
  if (!options.needs_grammar()) return nullptr;
  if (!grammars_ || task.eos_tokens.empty()) {
    throw UnsupportedOption("response_format", "it needs a model with a tokenizer and an end token.");
  }
  const AnswerSyntax syntax = task.is_chat && chat_
                                  ? chat_->answer_format().syntax(prompt_end(options.chat, task), options.chat)
                                  : AnswerSyntax();
  return grammars_->compile(answer_grammar(options, syntax), task.eos_tokens, task.cache_salt);
}

void InputProcessor::check_vocabulary(const std::vector<TokenId>& tokens, std::string_view what) const {
  for (const TokenId token : tokens) {
    if (token < 0 || token >= vocabulary_) {
      throw bad_input("{} {} is outside the model's vocabulary, which runs from 0 to {}.", what, token,
                      vocabulary_ - 1);
    }
  }
}

int64_t InputProcessor::default_length(const Task& task, Dialect dialect) const {
  const int64_t prompt_tokens = std::ssize(task.prompt);
  // The last token is never fed back, so the cache holds one token fewer than the sequence.
  const int64_t most = std::max<int64_t>(kv_tokens_, prompt_tokens) + 1;
  if (task.is_chat || dialect != Dialect::Transformers) return most;
  if (config_.max_new_tokens) return std::min(most, prompt_tokens + *config_.max_new_tokens);
  if (config_.max_length > prompt_tokens) return std::min<int64_t>(most, config_.max_length.value_or(0));
  return prompt_tokens + kDefaultNewTokens;
}

int InputProcessor::choose_min_length(const GenerationOptions& options, int prompt_tokens) const {
  const bool is_given = options.min_new_tokens || options.min_length;
  const std::optional<int> new_tokens = is_given ? options.min_new_tokens : config_.min_new_tokens;
  if (new_tokens) return prompt_tokens + std::min(*new_tokens, context_);
  return (is_given ? options.min_length : config_.min_length).value_or(0);
}

LogitEdits InputProcessor::first_edits(const Task& task) const {
  LogitEdits edits;
  if (task.sampling.repetition_penalty != 1) edits.penalized = sorted_once(task.prompt);
  for (const TokenId token : config_.suppressed) edits.ban(token);
  for (const auto& [token, bias] : task.sampling.logit_bias) edits.shift(token, bias);
  return edits;
}

int InputProcessor::choose_max_length(const GenerationOptions& options, const Task& task) const {
  const int prompt_tokens = static_cast<int>(task.prompt.size());
  const bool wants_answer = options.max_new_tokens != 0;
  if (!wants_answer && prompt_tokens > context_) {
    throw prompt_too_long(
        fmt::format("it has {} tokens, and the context holds {}. Shorten it, or raise --context if the model allows.",
                    format_count(prompt_tokens), format_count(context_)));
  }
  if (wants_answer && prompt_tokens >= context_) {
    throw prompt_too_long(
        fmt::format("it has {} tokens, and the context of {} must also hold the answer. Shorten it, or raise --context "
                    "if the model allows.",
                    format_count(prompt_tokens), format_count(context_)));
  }
  int64_t length = default_length(task, options.dialect);
  if (options.max_new_tokens) {
    length = int64_t{prompt_tokens} + *options.max_new_tokens;
    if (options.dialect == Dialect::Mii && options.max_length) length = std::min<int64_t>(length, *options.max_length);
  } else if (options.max_length) {
    length = *options.max_length;
  }
  if (wants_answer && length <= prompt_tokens) {
    throw bad_input("max-length {} leaves no room after the prompt's {} tokens.", length, format_count(prompt_tokens));
  }
  length = std::min<int64_t>(length, context_);
  if (const int64_t cached = std::max<int64_t>(length - 1, prompt_tokens); cached > kv_tokens_) {
    const std::string cause =
        fmt::format("it needs a KV cache of {} tokens, and the job's holds {}. Shorten it, or raise --kv-tokens.",
                    format_count(cached), format_count(kv_tokens_));
    throw prompt_tokens > kv_tokens_ ? prompt_too_long(cause) : bad_input("The request is too long: {}", cause);
  }
  return static_cast<int>(length);
}

void InputProcessor::check_begun(const Request& request, const Task& task) const {
  const int count = request.options.sequences;
  std::set<int> numbers;
  for (const auto& [sequence, answer] : request.begun) {
    if (sequence < 0 || sequence >= count) {
      throw bad_input("Sequence {} cannot be taken up: the request's last is {}.", sequence, count - 1);
    }
    if (!numbers.insert(sequence).second) throw bad_input("Sequence {} cannot be taken up twice.", sequence);
    if (!answer.empty() && task.sampling.temperature > 0 && !request.options.seed) {
      throw bad_input("Sequence {} cannot be taken up without the seed that it was sampled with.", sequence);
    }
    for (const AnswerToken& token : answer) {
      check_vocabulary({token.token}, "The begun answer's token");
      if (std::isfinite(token.logprob)) continue;
      throw bad_input("Sequence {} cannot be taken up: it has the log-probability {}.", sequence, token.logprob);
    }
  }
}

Task InputProcessor::accept(const Request& request) const {
  const GenerationOptions& options = request.options;
  validate(options);
  if (request.kind != RequestKind::Generate) return convert(request);
  if (!options.stop.empty() && !tokenizer_) throw bad_input("Stop strings need a tokenizer, and the model has none.");
  check_vocabulary(options.eos_tokens, "The end token");
  check_vocabulary(options.stop_tokens, "stop_token_ids: the token");
  for (const TokenBias& entry : options.logit_bias) check_vocabulary({entry.token}, "logit_bias: the token");

  Task task{
      .id = request.id,
      .caller = caller_of(request),
      .paced = request.paced,
      .cache_salt = request.cache_salt,
      .prompt = encode(request),
      .is_chat = is_chat(request),
      .sequences = sequences_of(request),
      .sampling = with_options(config_.sampling, options),
      .rules = &config_.rules,
      .seed = options.seed ? *options.seed : std::random_device{}(),
      .stops = StopStrings(options.stop.empty() && !options.ignore_eos ? config_.stop : options.stop),
      .top_logprobs = options.top_logprobs,
      .continues_text = !is_chat(request) || AnswerFormat::begins_answer(options.chat) || is_pattern(options.format),
      .prompt_logprobs = options.prompt_logprobs};
  if (task.prompt.empty()) throw bad_input("The prompt is empty.");
  check_vocabulary(task.prompt, "The prompt's token");
  task.prompt.shrink_to_fit();
  task.max_length = choose_max_length(options, task);
  task.min_length = options.needs_grammar() ? 0 : choose_min_length(options, static_cast<int>(task.prompt.size()));
  task.edits = first_edits(task);
  if (!options.ignore_eos) task.eos_tokens = options.eos_tokens.empty() ? config_.eos_tokens : options.eos_tokens;
  task.eos_tokens.insert(task.eos_tokens.end(), options.stop_tokens.begin(), options.stop_tokens.end());
  task.parser = set_up_parser(options.chat, task);
  task.grammar = compile_grammar(options, task);
  check_begun(request, task);
  return task;
}

}  // namespace lockstep
