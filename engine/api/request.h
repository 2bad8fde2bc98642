#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/api/chat_message.h"
#include "engine/api/token.h"
#include "engine/base/error.h"

namespace lockstep {

using RequestId = int64_t;
using CallerId = int64_t;

inline constexpr int kMaxTopLogprobs = 20;

/// Whose habits a request follows, where they differ.
enum class Dialect : uint8_t {
  Transformers,
  OpenAi,  ///< The default length is what the context leaves, and a model that gives no temperature samples at 1.
  Mii,     ///< That length, or the first limit reached. Top-p, top-k, then temperature; no sampling from the model.
};

/// What an answer's content must be.
struct OutputFormat {
  enum class Kind : uint8_t { Text, JsonSchema, Regex, Choice };

  Kind kind = Kind::Text;
  std::string source;  ///< The schema as JSON, the pattern, or a JSON list of the strings to choose from.

  bool operator==(const OutputFormat&) const = default;
};

/// As in transformers. What is not given comes from the model's generation_config.json, or else is off.
struct GenerationOptions {
  std::optional<int> max_new_tokens;  ///< Wins over max_length. With neither, a chat may fill the context.
  std::optional<int> max_length;      ///< Counts the prompt.
  std::optional<int> min_new_tokens;
  std::optional<int> min_length;
  std::optional<double> temperature;  ///< 0 is greedy.
  std::optional<int> top_k;           ///< 0 is off.
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<uint64_t> seed;  ///< Random if not given.
  int sequences = 1;
  std::vector<std::string> stop;
  std::vector<TokenId> eos_tokens;  ///< In place of the model's.
  bool ignore_eos = false;
  double presence_penalty = 0;   ///< Taken off the logit of each token that the answer holds already.
  double frequency_penalty = 0;  ///< The same, for each time that it does.
  std::vector<TokenBias> logit_bias;
  std::optional<int> top_logprobs;  ///< Asks for TokenGenerated::scores, with this many of the most likely tokens.
  Dialect dialect = Dialect::Transformers;
  std::vector<TokenId> stop_tokens;  ///< They end an answer as EOS tokens do, even with `ignore_eos`.
  bool add_special_tokens = true;    ///< Puts BOS and the like around a prompt of plain text.
  ChatOptions chat;                  ///< For a conversation, also once it has been encoded.
  OutputFormat format;
  std::optional<int> prompt_logprobs;  ///< Asks for PromptScored, with this many of the most likely tokens.

  bool needs_grammar() const { return format.kind != OutputFormat::Kind::Text || !chat.strict_tools.empty(); }
};

/// Refuses values that no model could take, as bad input that names the option.
void validate(const GenerationOptions& options);

/// Plain text, token ids, or a conversation for the chat template.
using Prompt = std::variant<std::string, std::vector<TokenId>, std::vector<ChatMessage>>;

/// A token of an answer, with all that the final result needs of it.
struct AnswerToken {
  TokenId token = 0;
  double logprob = 0;
  uint64_t logits_digest = 0;  ///< Of the row that it was chosen from.
};

/// A sequence that an earlier job began.
struct BegunSequence {
  int sequence = 0;
  std::vector<AnswerToken> answer;  ///< These are not reported again, nor is their text.
};

/// For an audit: from now on every rank reports a StepTraced for each step, and no step's size depends on the clock.
struct Tracing {
  std::optional<int64_t> detailed_step;  ///< Its slices also get a digest for each tile.
};

/// The last two run no model. They end with one SequenceFinished, which has the `prompt_tokens` or their `text`.
enum class RequestKind : uint8_t { Generate, Tokenize, Detokenize };

struct Request {
  RequestId id = 0;  ///< Chosen by the sender; unique within the job.
  Prompt prompt;
  GenerationOptions options;

  /// If there are any, only these sequences run, each from its last token. Give the earlier seed.
  std::vector<BegunSequence> begun;

  std::optional<Tracing> tracing;

  bool encodes_chat = false;  ///< The prompt's token ids were made from a conversation.

  CallerId caller = 0;  ///< Positive. The requests of one caller share its turns. With 0, it is a caller by itself.
  bool paced = true;    ///< Somebody is waiting for each token, so others' prompts are read in short chunks.

  /// Only requests with the same salt share cached prefixes, so others cannot learn of its prompt by cache hits.
  uint64_t cache_salt = 0;

  RequestKind kind = RequestKind::Generate;
};

inline CallerId caller_of(const Request& request) { return request.caller != 0 ? request.caller : ~request.id; }

inline bool is_chat(const Request& request) {
  return request.encodes_chat || std::holds_alternative<std::vector<ChatMessage>>(request.prompt);
}

/// Replaces the prompt by what an earlier job encoded it to. A template may hold the date, so encoding again can
/// differ.
void set_encoded_prompt(Request& request, std::vector<TokenId> tokens);

/// The sequences that a request runs, each with its answer so far.
std::vector<BegunSequence> sequences_of(const Request& request);

size_t prompt_bytes(const Prompt& prompt);

/// Of the stop strings, the biases, the tools and the like.
size_t option_bytes(const GenerationOptions& options);

/// Of the text from which the request's grammar is compiled, if it needs one.
int64_t grammar_source_bytes(const GenerationOptions& options);

/// Refuses, without encoding it, a prompt that is too large for this context, together with its tools.
void check_prompt_size(const Prompt& prompt, const ChatOptions& chat, int context);

/// A chunk of the prompt has been read, and more are to come.
struct PrefillProgress {
  RequestId request = 0;
  int sequence = 0;
  int done_tokens = 0;
  int total_tokens = 0;
};

struct ScoredToken {
  TokenId token = 0;
  std::string bytes;   ///< What it spells, which may be part of a character.
  double logprob = 0;  ///< The model's own.
};

struct TokenScores {
  ScoredToken chosen;
  std::vector<ScoredToken> top_k;  ///< In falling order.
};

/// The model has predicted a token of the prompt. A sequence has one of these for each, in order, before its answer.
struct PromptScored {
  RequestId request = 0;
  int sequence = 0;
  int position = 0;  ///< Nothing predicts the first token, so its log-probability means nothing.
  TokenScores scores;
};

/// A sequence has a new token. The pieces of text add up to SequenceFinished::text.
struct TokenGenerated {
  RequestId request = 0;
  int sequence = 0;
  std::string text;  ///< May be empty.
  std::optional<TokenScores> scores;
  std::optional<AnswerToken> token;    ///< Nothing for the held-back text of a cancelled sequence.
  std::vector<TokenId> prompt_tokens;  ///< With the first token that the request gets from this job.
  std::optional<AnswerParts> parts;    ///< Those that are now certain, if a parser reads the answer.
};

enum class FinishReason : uint8_t { Stop, Length, Cancelled };

/// "stop", "length" or "cancelled".
std::string_view to_string(FinishReason reason);

/// A request ends with one of these for each of its sequences, or with a RequestFailed.
struct SequenceFinished {
  RequestId request = 0;
  int sequence = 0;
  std::string text;
  std::vector<TokenId> prompt_tokens;  ///< The leader sends them once for a request, and the controller fills them in.
  std::vector<TokenId> tokens;         ///< With the EOS token, which `text` lacks.
  std::vector<double> logprobs;        ///< The model's own, before penalties and temperature.
  uint64_t logits_digest = 0;          ///< Of every logit behind `tokens`.
  FinishReason reason = FinishReason::Length;
  uint64_t seed = 0;
  bool sampled = false;              ///< Otherwise the seed played no part.
  double first_token_seconds = 0;    ///< From the request's arrival, by the leader's clock.
  double decode_seconds = 0;         ///< From the first token to the last.
  int cached_tokens = 0;             ///< Of the prompt, which the prefix cache already had.
  int drafted_tokens = 0;            ///< Proposed by speculation.
  int accepted_tokens = 0;           ///< Of those.
  int reasoning_tokens = 0;          ///< Of `tokens`, if a parser has read the answer.
  std::string stop_string;           ///< The one that ended the answer, if one did.
  std::optional<AnswerParts> parts;  ///< If a parser has read the answer. Otherwise all of `text` is content.
};

struct RequestFailed {
  RequestId request = 0;
  Failure failure;
  std::optional<int64_t> nonfinite_step;  ///< Set if the cause is NaN or infinity in that step's logits.
  std::string option;                     ///< As in UnsupportedOption, if that is the cause.

  /// The request has met NaN or infinity, or has crashed ranks. A verdict tells more, and the job goes on.
  bool has_verdict() const { return nonfinite_step || failure.code == ErrorCode::CrashesRanks; }
};

/// The model cannot do what an option asks for.
struct UnsupportedOption : Error {
  UnsupportedOption(std::string name, std::string_view cause)
      : Error(ErrorKind::BadInput, fmt::format("{} cannot be honoured: {}", name, cause)), option(std::move(name)) {}

  std::string option;  ///< Its name in OpenAI's chat API.
};

/// A refusal that a shorter prompt would avoid.
[[nodiscard]] inline Error prompt_too_long(std::string_view cause) {
  return {ErrorKind::BadInput, fmt::format("The prompt is too long: {}", cause), ErrorCode::PromptTooLong};
}

}  // namespace lockstep
