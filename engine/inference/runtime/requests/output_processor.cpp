#include "engine/inference/runtime/requests/output_processor.h"

#include <utility>

#include "engine/base/overloaded.h"

namespace lockstep {

OutputProcessor::Answer::Answer(const Task& task, const Tokenizer* tokenizer) : stream(task, tokenizer) {
  if (task.parser) parser.emplace(*task.parser);
}

void OutputProcessor::Answer::record(TokenGenerated& generated, std::string_view eos, std::optional<FinishReason> end) {
  text += generated.text;
  if (!parser) return;
  AnswerParts& added = generated.parts.emplace(parser->push(stream.with_special_tokens(generated.text).view()));
  if (generated.token && parser->is_reasoning()) ++reasoning_tokens;
  if (end) {
    for (const AnswerPart& part : parser->finish(eos, /*is_cut_short=*/end != FinishReason::Stop)) append(added, part);
  }
  for (const AnswerPart& part : added) append(parts, part);
}

std::vector<TokenId> OutputProcessor::OpenRequest::take_unreported_prompt() {
  return std::exchange(prompt_reported, true) ? std::vector<TokenId>() : task->prompt;
}

std::vector<RankReport> OutputProcessor::process(std::vector<Output> outputs) {
  const Overloaded handle{[&](PromptScored& scored) { spell(scored.scores); },
                          [&](TokenGenerated& generated) { complete(generated); },
                          [&](SequenceFinished& result) { complete(result); },
                          [&](RequestFailed& failed) { requests_.erase(failed.request); }, [](auto& /*others*/) {}};
  for (Output& output : outputs) {
    if (auto* report = std::get_if<RankReport>(&output)) {
      std::visit(handle, *report);
      reports_.push_back(std::move(*report));
    } else {
      accept(std::get<std::shared_ptr<const Task>>(output));
    }
  }
  return std::exchange(reports_, {});
}

// An earlier job has streamed the text of a begun answer, but the result must hold it too, and the parser must be where
// that job's was.
void OutputProcessor::accept(const std::shared_ptr<const Task>& task) {
  OpenRequest& request = requests_.try_emplace(task->id, OpenRequest{task, task->sequences.size()}).first->second;
  for (const auto& [sequence, answer] : task->sequences) {
    for (const AnswerToken& token : answer) {
      TokenGenerated replayed{.sequence = sequence, .token = token};
      extend(request, replayed);
    }
  }
  reports_.emplace_back(RequestAccepted{task->id});
}

void OutputProcessor::extend(OpenRequest& request, TokenGenerated& generated) const {
  Answer& answer = request.answers.try_emplace(generated.sequence, *request.task, tokenizer_).first->second;
  const TokenId token = generated.token.value().token;
  generated.text = answer.stream.push(token);
  const bool needs_eos = answer.parser && answer.stream.ended_at_eos();
  answer.record(generated, needs_eos ? tokenizer_->decode({&token, 1}, SpecialTokens::With) : "",
                answer.stream.finish_reason());
}

void OutputProcessor::spell(TokenScores& scores) const {
  if (tokenizer_ == nullptr) return;
  scores.chosen.bytes = tokenizer_->bytes_of(scores.chosen.token);
  for (ScoredToken& scored : scores.top_k) scored.bytes = tokenizer_->bytes_of(scored.token);
}

void OutputProcessor::complete(TokenGenerated& generated) {
  OpenRequest& request = requests_.at(generated.request);
  extend(request, generated);
  generated.prompt_tokens = request.take_unreported_prompt();
  if (generated.scores) spell(*generated.scores);
}

void OutputProcessor::complete(SequenceFinished& result) {
  const auto found = requests_.find(result.request);
  if (found == requests_.end()) return;  // It was cancelled before it was accepted.
  OpenRequest& request = found->second;
  if (auto entry = request.answers.extract(result.sequence)) {
    Answer& answer = entry.mapped();
    if (!answer.stream.finish_reason()) {
      TokenGenerated held_back{result.request, result.sequence, answer.stream.flush()};
      answer.record(held_back, "", FinishReason::Cancelled);
      if (!held_back.text.empty() || (held_back.parts && !held_back.parts->empty()))
        reports_.emplace_back(std::move(held_back));
    }
    result.text = std::move(answer.text);
    result.reasoning_tokens = answer.reasoning_tokens;
    result.stop_string = answer.stream.stop_string();
    if (answer.parser) result.parts = std::move(answer.parts);
  }
  result.prompt_tokens = request.take_unreported_prompt();
  if (--request.unfinished == 0) requests_.erase(found);
}

}  // namespace lockstep
