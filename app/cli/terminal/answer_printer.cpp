#include "app/cli/terminal/answer_printer.h"

#include <utility>

#include <fmt/format.h>

#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/terminal.h"
#include "engine/base/units.h"

namespace lockstep::cli {
namespace {

std::string summary(const SequenceFinished& result) {
  const int64_t tokens = std::ssize(result.tokens);
  std::string text = fmt::format("{} token{}", format_count(tokens), tokens == 1 ? "" : "s");
  if (result.reason == FinishReason::Length) text += " (the limit)";
  if (result.decode_seconds > 0) {
    text += fmt::format(", {:.1f} a second", static_cast<double>(tokens - 1) / result.decode_seconds);
  }
  if (result.drafted_tokens > 0)
    text += fmt::format(", {} of {} drafts accepted", result.accepted_tokens, result.drafted_tokens);
  return fmt::format("[{}, seed {}]", text, result.seed);
}

}  // namespace

AnswerPrinter::AnswerPrinter(size_t prompts, int sequences_each, bool json)
    : sequences_each_(sequences_each), json_(json), answers_(prompts * sequences_each_) {}

void AnswerPrinter::add(const PromptScored& scored) {
  answer(scored.request, scored.sequence).prompt_logprobs.push_back(scored.scores.chosen.logprob);
}

void AnswerPrinter::add(const TokenGenerated& token) {
  if (json_) return;
  answer(token.request, token.sequence).unprinted += token.text;
  print_ready();
}

void AnswerPrinter::add(const SequenceFinished& result) {
  answer(result.request, result.sequence).result = result;
  print_ready();
}

void AnswerPrinter::abandon(RequestId request) {
  for (int sequence = 0; std::cmp_less(sequence, sequences_each_); ++sequence)
    answer(request, sequence).abandoned = true;
  print_ready();
}

void AnswerPrinter::abandon_all() {
  for (Answer& each : answers_) each.abandoned = true;
  try {
    print_ready();
  } catch (const Error&) {
    return;  // The caller has a failure to report, which may be this very one.
  }
}

void AnswerPrinter::print_ready() {
  for (; !done(); ++current_) {
    Answer& next = answers_[current_];
    if (!json_) {
      print_text(next);
    } else if (next.result) {
      terminal().print_line(sequence_json(*next.result, recipe_, next.prompt_logprobs));
    }
    if (!next.result && !next.abandoned) return;
  }
}

void AnswerPrinter::print_text(Answer& answer) const {
  if (answer.unprinted.empty() && !answer.result && !answer.begun) return;
  if (!std::exchange(answer.begun, true)) terminal().print(heading());
  terminal().print_answer(std::exchange(answer.unprinted, {}));
  if (answer.result && as_ids_) terminal().print(fmt::to_string(fmt::join(answer.result->tokens, ",")));
  if (answer.result || answer.abandoned) terminal().print("\n");
  if (answer.result) terminal().note(summary(*answer.result));
}

std::string AnswerPrinter::heading() const {
  if (answers_.size() == 1) return "";
  const std::string sequence = sequences_each_ > 1 ? fmt::format(", sequence {}", current_ % sequences_each_ + 1) : "";
  return fmt::format("{}--- prompt {}{} ---\n", current_ > 0 ? "\n" : "", current_ / sequences_each_ + 1, sequence);
}

}  // namespace lockstep::cli
