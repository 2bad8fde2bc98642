#include "engine/runtime/intake.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "engine/base/files.h"
#include "engine/base/model_files.h"
#include "engine/base/units.h"
#include "engine/model/config_reader.h"
#include "engine/text/utf8.h"

namespace lockstep {
namespace {

constexpr int kDefaultNewTokens = 256;
constexpr double kMiiTopP = 0.9;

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

/// A pipe in the folder is read too: a rank that waits for one gets a verdict that names it.
ConfigReader read_config(const std::filesystem::path& file) {
  const bool is_pipe = std::filesystem::is_fifo(std::filesystem::symlink_status(file));
  return {is_pipe ? read_file(file, kMaxConfigBytes) : read_model_file(file, kMaxConfigBytes), file.filename()};
}

Sampling read_sampling(const ConfigReader& json) {
  const Sampling sampling{json.flag("do_sample", false) ? json.number("temperature", 1) : 0,
                          json.count("top_k").value_or(0), json.number("top_p", 1), json.number("min_p", 0),
                          json.number("repetition_penalty", 1)};
  if (sampling.top_p > 1) json.refuse("top_p", "values up to 1");
  if (sampling.min_p > 1) json.refuse("min_p", "values up to 1");
  if (sampling.repetition_penalty == 0) json.refuse("repetition_penalty", "values above 0");
  return sampling;
}

/// Every running sequence waits while the leader encodes, so a huge text is refused on its beginning if that suffices.
std::vector<TokenId> encode_text(const Tokenizer& tokenizer, std::string_view text, SpecialTokens special,
                                 int context) {
  const size_t sample_bytes = std::max(size_t{128} << 10, size_t{16} * context);
  if (text.size() > 2 * sample_bytes) {
    const std::string_view beginning =
        utf8::trim_end(text.substr(0, sample_bytes), [](char32_t code) { return code == U'\uFFFD'; });
    // Twice over, since the rest of the text may change how the end of its beginning is cut.
    if (std::ssize(tokenizer.encode(beginning, special)) > int64_t{2} * context) {
      throw bad_input("{}: its {} of text are far more than the context of {} tokens holds. Shorten it.",
                      kPromptTooLong, format_bytes(std::ssize(text)), format_count(context));
    }
  }
  return tokenizer.encode(text, special);
}

}  // namespace

Intake::Intake(const std::filesystem::path& model_folder, const JobPlan& plan)
    : vocabulary_(plan.vocabulary), context_(plan.context), kv_tokens_(plan.kv_tokens) {
  read_defaults(model_folder);
  if (!Tokenizer::exists_in(model_folder)) return;
  tokenizer_.emplace(model_folder);
  try {
    if (ChatTemplate::exists_in(model_folder)) chat_template_.emplace(model_folder);
  } catch (const Error& error) {
    no_chat_reason_ = error.what();  // plain prompts do not need the template
  }
}

void Intake::read_defaults(const std::filesystem::path& model_folder) {
  default_end_tokens_ = read_config(model_folder / "config.json").counts("eos_token_id");
  if (const std::filesystem::path file = model_folder / "generation_config.json"; is_listed(file)) {
    const ConfigReader json = read_config(file);
    default_sampling_ = read_sampling(json);
    for (const TokenId token : json.counts("eos_token_id")) default_end_tokens_.push_back(token);
  }
  std::erase_if(default_end_tokens_, [&](TokenId token) { return token >= vocabulary_; });
}

std::vector<TokenId> Intake::encode(const Prompt& prompt) const {
  if (const auto* tokens = std::get_if<std::vector<TokenId>>(&prompt)) return *tokens;
  if (!tokenizer_) throw bad_input("The model has no tokenizer files, so it takes token ids only (--prompt-ids).");
  if (const auto* text = std::get_if<std::string>(&prompt))
    return encode_text(*tokenizer_, *text, SpecialTokens::With, context_);
  if (!chat_template_) throw bad_input("{}", no_chat_reason_);
  return encode_text(*tokenizer_, chat_template_->render(std::get<std::vector<ChatMessage>>(prompt)),
                     SpecialTokens::Without, context_);
}

void Intake::check_vocabulary(const std::vector<TokenId>& tokens, std::string_view what) const {
  for (const TokenId token : tokens) {
    if (token < 0 || token >= vocabulary_) {
      throw bad_input("{} {} is outside the model's vocabulary, which runs from 0 to {}.", what, token,
                      vocabulary_ - 1);
    }
  }
}

int Intake::choose_max_length(const GenerationOptions& options, int prompt_tokens) const {
  if (prompt_tokens >= context_) {
    throw bad_input(
        "{}: it has {} tokens, and the context of {} must also hold the answer. Shorten it, or "
        "raise --context if the model allows.",
        kPromptTooLong, format_count(prompt_tokens), format_count(context_));
  }
  // The last token is never fed back, so the cache holds one token fewer than the sequence.
  int64_t length = int64_t{std::max(kv_tokens_, prompt_tokens)} + 1;
  if (options.dialect == Dialect::Transformers) length = prompt_tokens + kDefaultNewTokens;
  if (options.max_new_tokens) {
    length = int64_t{prompt_tokens} + *options.max_new_tokens;
    if (options.dialect == Dialect::Mii && options.max_length) length = std::min<int64_t>(length, *options.max_length);
  } else if (options.max_length) {
    length = *options.max_length;
  }
  if (length <= prompt_tokens) {
    throw bad_input("max-length {} leaves no room after the prompt's {} tokens.", length, format_count(prompt_tokens));
  }
  length = std::min<int64_t>(length, context_);
  if (length - 1 > kv_tokens_) {
    throw bad_input("{}: it needs a KV cache of {} tokens, and the job's holds {}. Shorten it, or raise --kv-tokens.",
                    prompt_tokens > kv_tokens_ ? kPromptTooLong : "The request is too long", format_count(length - 1),
                    format_count(kv_tokens_));
  }
  return static_cast<int>(length);
}

void Intake::check_begun(const Request& request, const Task& task) const {
  std::set<int> numbers;
  for (const auto& [sequence, answer] : request.begun) {
    if (sequence < 0 || sequence >= task.sequences) {
      throw bad_input("Sequence {} cannot be taken up: the request's last is {}.", sequence, task.sequences - 1);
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

Task Intake::accept(const Request& request) const {
  const GenerationOptions& options = request.options;
  validate(options);
  if (!options.stop.empty() && !tokenizer_) throw bad_input("Stop strings need a tokenizer, and the model has none.");
  check_vocabulary(options.end_tokens, "The end token");
  for (const TokenBias& entry : options.logit_bias) check_vocabulary({entry.token}, "logit_bias: the token");

  Task task{.id = request.id,
            .prompt = encode(request.prompt),
            .is_chat = std::holds_alternative<std::vector<ChatMessage>>(request.prompt),
            .sequences = options.sequences,
            .sampling = with_options(default_sampling_, options),
            .seed = options.seed ? *options.seed : std::random_device{}(),
            .stop = options.stop,
            .top_logprobs = options.top_logprobs};
  if (task.prompt.empty()) throw bad_input("The prompt is empty.");
  check_vocabulary(task.prompt, "The prompt's token");
  const int prompt_tokens = static_cast<int>(task.prompt.size());
  task.max_length = choose_max_length(options, prompt_tokens);
  task.min_length = options.min_new_tokens ? prompt_tokens + std::min(*options.min_new_tokens, context_)
                                           : options.min_length.value_or(0);
  if (!options.ignore_end_tokens)
    task.end_tokens = options.end_tokens.empty() ? default_end_tokens_ : options.end_tokens;
  check_begun(request, task);
  return task;
}

}  // namespace lockstep
