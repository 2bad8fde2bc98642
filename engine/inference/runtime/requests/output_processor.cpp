#include "engine/inference/runtime/requests/output_processor.h"

#include <utility>

#include "engine/base/overloaded.h"

namespace lockstep {

std::vector<TokenId> OutputProcessor::OpenRequest::take_unreported_prompt() {
  return std::exchange(prompt_reported, true) ? std::vector<TokenId>() : task->prompt;
}

std::vector<RankReport> OutputProcessor::process(std::vector<Output> outputs) {
  const Overloaded handle{[&](TokenGenerated& generated) { complete(generated); },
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

// An earlier job has streamed the text of a begun answer, but the result must hold it too.
void OutputProcessor::accept(const std::shared_ptr<const Task>& task) {
  OpenRequest& request = requests_.try_emplace(task->id, OpenRequest{task, task->sequences.size()}).first->second;
  for (const auto& [sequence, answer] : task->sequences) {
    for (const AnswerToken& token : answer) extend(request, sequence, token.token);
  }
  reports_.emplace_back(RequestAccepted{task->id});
}

/// Returns the text that the token adds.
std::string OutputProcessor::extend(OpenRequest& request, int sequence, TokenId token) const {
  Answer& answer = request.answers.try_emplace(sequence, *request.task, tokenizer_).first->second;
  std::string text = answer.stream.push(token);
  answer.text += text;
  return text;
}

void OutputProcessor::complete(TokenGenerated& generated) {
  OpenRequest& request = requests_.at(generated.request);
  generated.text = extend(request, generated.sequence, generated.token.value().token);
  generated.prompt_tokens = request.take_unreported_prompt();
  if (!generated.scores || tokenizer_ == nullptr) return;
  generated.scores->chosen.bytes = tokenizer_->bytes_of(generated.scores->chosen.token);
  for (ScoredToken& scored : generated.scores->top_k) scored.bytes = tokenizer_->bytes_of(scored.token);
}

void OutputProcessor::complete(SequenceFinished& result) {
  const auto found = requests_.find(result.request);
  if (found == requests_.end()) return;  // It was cancelled before it was accepted.
  OpenRequest& request = found->second;
  if (auto answer = request.answers.extract(result.sequence)) {
    const std::string held_back = answer.mapped().stream.flush();
    if (!held_back.empty()) reports_.emplace_back(TokenGenerated{result.request, result.sequence, held_back});
    result.text = std::move(answer.mapped().text) + held_back;
  }
  result.prompt_tokens = request.take_unreported_prompt();
  if (--request.unfinished == 0) requests_.erase(found);
}

}  // namespace lockstep
