#include "engine/inference/runtime/logit_reader.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace lockstep {
namespace {

/// What the device is to work out.
struct Queries {
  std::vector<TokenChoice> choices;
  std::vector<TokenChoice> prompt_tokens;
  std::vector<int> top_rows;
  int top_count = 0;

  void add_top(int row, std::optional<int> count) {
    if (count.value_or(0) == 0) return;
    top_rows.push_back(row);
    top_count = std::max(top_count, count.value_or(0));
  }

  /// The choice can only fall on `token`, and so brings its logit.
  void add_prompt_token(int row, TokenId token) {
    static const Sampling kGreedy;
    prompt_tokens.push_back({row, &kGreedy, {.shifts = {{token, std::numeric_limits<float>::max()}}}});
  }

  void add_choice(const Sequence& sequence, int row, int position, ChunkResult& result) try {
    if (auto choice = sequence.choice(result.summary, row, position)) choices.push_back(std::move(*choice));
  } catch (const std::exception& error) {
    result.failure = to_failure(error);
  }
};

/// The positions of the prompt's tokens that a chunk's rows predict.
Range scored_positions(const ScheduledStep::Entry& entry, int rows, const Task& task) {
  if (!entry.scores) return {};
  return {entry.computed_tokens - rows + 1, std::min(entry.computed_tokens + 1, static_cast<int>(task.prompt.size()))};
}

}  // namespace

MatrixView LogitReader::choosable(MatrixView logits) const {
  logits.columns = vocabulary_;
  return logits;
}

void LogitReader::choose(MatrixView logits, std::span<const TokenChoice> choices, std::vector<Row>& rows) {
  if (choices.empty()) return;
  const std::vector<ChosenToken> chosen = backend_.choose_tokens(logits, choices);
  for (size_t index = 0; index < chosen.size(); ++index) rows[choices[index].row].chosen = chosen[index];
}

std::vector<ChunkResult> LogitReader::read(const ScheduledStep& step, MatrixView logits,
                                           std::span<const Sequence* const> sequences,
                                           Sequence::Clock::time_point deadline) {
  spare_row_ = logits.first_rows(1);
  std::vector<Row> rows;
  for (const LogitSummary& summary : backend_.logit_summaries())
    rows.push_back({summary, {summary.best_token, summary.best_logit}});

  std::vector<ChunkResult> results(step.entries.size());
  Queries queries;
  bool is_late = false;  // A draft's entry follows its sequence's.
  for (int chunk = 0, end = 0; chunk < std::ssize(results); ++chunk) {
    const int first = std::exchange(end, end + step.batch.chunks[chunk].logit_rows);
    const ScheduledStep::Entry& entry = step.entries[chunk];
    ChunkResult& result = results[chunk];
    result.summary = rows[end - 1].summary;
    for (int row = first; row < end; ++row) result.summary.finite &= rows[row].summary.finite;
    is_late &= entry.is_draft;
    if (sequences[chunk] == nullptr || !result.summary.finite || is_late) continue;

    const Sequence& sequence = *sequences[chunk];
    const Task& task = sequence.task();
    const Range scored = scored_positions(entry, end - first, task);
    for (int index = 0; index < scored.size(); ++index) {
      queries.add_prompt_token(first + index, task.prompt[scored.begin + index]);
      queries.add_top(first + index, task.prompt_logprobs);
    }
    if (!entry.needs_token || !task.wants_answer()) continue;
    queries.add_top(end - 1, task.top_logprobs);
    is_late = !sequence.has_masks_by(deadline);
    if (is_late) {
      result.late_logits.resize(vocabulary_);
      backend_.download(result.late_logits.data(), logits.row(end - 1), vocabulary_ * int64_t{sizeof(float)});
    } else {
      queries.add_choice(sequence, end - 1, entry.computed_tokens, result);
    }
  }

  choose(choosable(logits), queries.choices, rows);
  choose(logits, queries.prompt_tokens, rows);
  if (!queries.top_rows.empty()) {
    auto tops = backend_.top_logits(choosable(logits), queries.top_rows, queries.top_count);
    for (size_t index = 0; index < tops.size(); ++index) rows[queries.top_rows[index]].top = std::move(tops[index]);
  }

  for (int chunk = 0, end = 0; chunk < std::ssize(results); ++chunk) {
    const int first = std::exchange(end, end + step.batch.chunks[chunk].logit_rows);
    ChunkResult& result = results[chunk];
    if (sequences[chunk] == nullptr || !result.summary.finite) continue;
    const Task& task = sequences[chunk]->task();
    const Range scored = scored_positions(step.entries[chunk], end - first, task);
    for (int index = 0; index < scored.size(); ++index) {
      const Row& row = rows[first + index];
      result.prompt_scores.push_back({task.id, sequences[chunk]->index(), scored.begin + index,
                                      scores_of(row.summary, row.chosen, row.top, task.prompt_logprobs.value_or(0))});
    }
    result.chosen = rows[end - 1].chosen;
    result.top = std::move(rows[end - 1].top);
  }
  return results;
}

// The device chooses here too, since the host would round probabilities differently.
void LogitReader::choose_late(ChunkResult& result, const Sequence& sequence) {
  const std::vector<float> logits = std::exchange(result.late_logits, {});
  Queries queries;
  queries.add_choice(sequence, 0, static_cast<int>(sequence.tokens().size()), result);
  if (queries.choices.empty()) return;
  backend_.upload(spare_row_.data, logits.data(), vocabulary_ * int64_t{sizeof(float)});
  result.chosen = backend_.choose_tokens(choosable(spare_row_), queries.choices).front();
}

}  // namespace lockstep
