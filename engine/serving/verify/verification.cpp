#include "engine/serving/verify/verification.h"

#include <algorithm>
#include <span>

#include <nlohmann/json.hpp>

#include "engine/base/excerpt.h"
#include "engine/base/units.h"
#include "engine/serving/batch/batch.h"
#include "engine/serving/batch/openai_batch.h"

namespace lockstep {
namespace {

/// The first index at which they differ, or at which only one ends. Nothing if they are equal, or none was recorded.
template <typename Items>
std::optional<int64_t> first_mismatch(const std::optional<Items>& recorded, const Items& replayed) {
  if (!recorded || *recorded == replayed) return std::nullopt;
  return std::ranges::mismatch(*recorded, replayed).in1 - recorded->begin();
}

template <typename Item>
std::string item_at(const std::optional<std::vector<Item>>& items, int64_t index) {
  return items && index < std::ssize(*items) ? fmt::format("{}", (*items)[index]) : "missing";
}

std::string text_from(std::string_view text, int64_t byte) {
  return excerpt(text.substr(character_start(text, byte)), 40);
}

std::string describe_texts(std::string_view recorded, std::string_view replayed, int64_t byte) {
  return fmt::format(R"(it goes on with "{}", and the replay with "{}".)", text_from(recorded, byte),
                     text_from(replayed, byte));
}

std::optional<AnswerDifference> compare_sequence(const RecordedSequence& recorded, const SequenceFinished& replayed) {
  const auto differs = [&](std::string message, std::optional<int64_t> token = std::nullopt) {
    return AnswerDifference{std::move(message), replayed.sequence, token};
  };
  if (const auto at = first_mismatch(recorded.tokens, replayed.tokens)) {
    return differs(fmt::format("The token at index {} is {}, and in the replay {}.", *at, item_at(recorded.tokens, *at),
                               item_at(std::optional(replayed.tokens), *at)),
                   at);
  }
  if (const auto at = first_mismatch(recorded.logprobs, replayed.logprobs)) {
    return differs(fmt::format("The log-probability at index {} is {}, and in the replay {}.", *at,
                               item_at(recorded.logprobs, *at), item_at(std::optional(replayed.logprobs), *at)),
                   at);
  }
  const std::string text = Json::parse(to_json_string(replayed.text));  // As a file would keep it.
  if (const auto at = first_mismatch(recorded.text, text)) {
    return differs(fmt::format("After {} bytes of text, {}", *at, describe_texts(recorded.text.value(), text, *at)));
  }
  if (recorded.length != std::ssize(replayed.tokens) || recorded.stopped != (replayed.reason == FinishReason::Stop)) {
    return differs(fmt::format("It ends otherwise than the replay, which has {} tokens and the finish reason {}.",
                               replayed.tokens.size(), to_string(replayed.reason)));
  }
  if (const std::string digest = fmt::format("{:016x}", replayed.logits_digest); digest != recorded.logits_digest) {
    return differs(fmt::format("The text agrees, but its logits have the digest {}, and the replay's {}.",
                               excerpt(recorded.logits_digest), digest));
  }
  return std::nullopt;
}

std::optional<AnswerDifference> compare_prompt_scores(const RecordedSequence& recorded,
                                                      std::span<const Update> scores) {
  std::vector<double> replayed;
  for (const Update& update : scores.subspan(scores.empty() ? 0 : 1)) replayed.push_back(update.scores.front().logprob);
  const auto at = first_mismatch(recorded.prompt_logprobs, replayed);
  if (!at) return std::nullopt;
  return AnswerDifference{fmt::format("The prompt's log-probability at index {} is {}, and in the replay {}.", *at + 1,
                                      item_at(recorded.prompt_logprobs, *at), item_at(std::optional(replayed), *at))};
}

std::optional<AnswerDifference> compare_answer(const RecordedAnswer& recorded, Replay replay) {
  const std::vector<SequenceFinished>& replayed = replay.sequences;
  const std::vector<TokenId>& prompt = replayed.front().prompt_tokens;
  if (const auto at = first_mismatch(recorded.prompt_tokens, prompt)) {
    return AnswerDifference{
        fmt::format("Its prompt now gives other tokens from index {} on. If the chat template holds "
                    "the date, add --recorded-prompts.",
                    *at)};
  }
  if (recorded.prompt_length != std::ssize(prompt)) {
    return AnswerDifference{
        fmt::format("Its prompt had {} tokens, and now has {}.", recorded.prompt_length, prompt.size())};
  }
  for (size_t at = 0; at < replayed.size(); ++at) {
    if (auto difference = compare_sequence(recorded.sequences[at], replayed[at])) return difference;
  }
  if (!recorded.openai) return compare_prompt_scores(recorded.sequences.front(), replay.scores);
  const std::string choices =
      dump_json(openai_body(recorded.openai->call, std::move(replay.scores), replayed, "").at("choices"));
  const auto at = first_mismatch(std::optional(recorded.openai->choices), choices);
  if (!at) return std::nullopt;
  return AnswerDifference{"In its choices, " + describe_texts(recorded.openai->choices, choices, *at)};
}

}  // namespace

Verification::Verification(std::vector<RecordedAnswer> answers, bool trusts_prompt_tokens)
    : answers_(std::move(answers)), end_(answers_.size()) {
  for (RequestId id = 0; RecordedAnswer & answer : answers_) {
    answer.request.id = id++;
    answer.request.caller = 1;
    answer.request.paced = false;
    if (trusts_prompt_tokens && answer.prompt_tokens) set_encoded_prompt(answer.request, *answer.prompt_tokens);
  }
}

void Verification::handle(const Event& event) {
  if (const auto* planned = std::get_if<JobPlanned>(&event)) adopt_plan(*planned);
  if (const auto* sequence = std::get_if<SequenceFinished>(&event)) finish(*sequence);
  if (const auto* scored = std::get_if<PromptScored>(&event))
    add_scores(scored->request, scored->sequence, scored->scores, /*are_of_prompt=*/true);
  if (const auto* token = std::get_if<TokenGenerated>(&event); token != nullptr && token->scores) {
    add_scores(token->request, token->sequence, *token->scores, /*are_of_prompt=*/false);
  }
}

void Verification::add_scores(RequestId request, int sequence, const TokenScores& scores, bool are_of_prompt) {
  const auto running = running_.find(request);
  if (running == running_.end()) return;
  running->second.scores.push_back(
      {.choice = sequence, .scores = spellings_.compact(scores), .scores_prompt = are_of_prompt});
}

void Verification::adopt_plan(const JobPlanned& planned) {
  const JobPlan& plan = planned.plan;
  if (plan.misfit) return;
  provenance_ = provenance_of(planned);
  window_ = sequences_to_keep_open(plan);
  const int room = std::min(plan.context, plan.kv_tokens + 1);
  for (const RecordedAnswer& answer : answers_) {
    const int64_t length =
        int64_t{answer.prompt_length} + std::ranges::max(answer.sequences, {}, &RecordedSequence::length).length;
    if (length <= room) continue;
    throw bad_input("{} has {} tokens, and this job has room for {}. Raise --context or --kv-tokens.", answer.origin(),
                    format_count(length), format_count(room));
  }
}

void Verification::advance(Controller& controller) {
  RequestGroup group;
  for (; next_ < end_ && std::ssize(running_) < window_; ++next_) {
    running_[next_] = {};
    group.requests.push_back(std::move(answers_[next_].request));
  }
  if (!group.requests.empty()) controller.send(std::move(group));
}

void Verification::finish(const SequenceFinished& sequence) {
  const auto running = running_.find(sequence.request);
  if (running == running_.end() || sequence.reason == FinishReason::Cancelled) return;
  auto& [index, replay] = *running;
  std::vector<SequenceFinished>& replayed = replay.sequences;
  replayed.push_back(sequence);
  if (replayed.size() < answers_[index].sequences.size()) return;
  std::ranges::sort(replayed, {}, &SequenceFinished::sequence);
  if (auto difference = index < end_ ? compare_answer(answers_[index], std::move(replay)) : std::nullopt) {
    difference_ = std::move(difference);
    end_ = index;
  }
  running_.erase(running);
}

size_t Verification::agreed() const { return std::min(running_.empty() ? next_ : running_.begin()->first, end_); }

bool Verification::done() const { return agreed() == end_; }

std::vector<std::string> Verification::changes_since(const RecordedAnswer& answer) const {
  std::vector<std::string> changes;
  const auto note = [&](const char* what, std::string Provenance::* member) {
    const std::string& recorded = answer.provenance.*member;
    if (recorded.empty() || recorded == provenance_.*member) return;
    changes.push_back(fmt::format("The {} was {}, and is now {}.", what, excerpt(recorded), provenance_.*member));
  };
  note("digest of the model's files", &Provenance::model_digest);
  note("number type", &Provenance::dtype);
  note("device", &Provenance::device);
  note("build", &Provenance::build);
  return changes;
}

}  // namespace lockstep
