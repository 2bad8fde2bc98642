#include "engine/inference/runtime/speculation/model_drafter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/base/hash.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/runtime/requests/sequence.h"

namespace lockstep {
namespace {

/// An answer is expected to go on for as long again as it has, and for a usual length at least.
double expected_tokens(const Sequence& sequence) {
  constexpr int kUsualAnswerTokens = 256;
  const auto answered = static_cast<int>(sequence.tokens().size() - sequence.task().prompt.size());
  return std::min(sequence.most_drafted(), std::max(answered, kUsualAnswerTokens));
}

}  // namespace

int64_t ModelDrafter::Text::state_at(int position) const {
  const int age = states_end - position;
  return age > 0 && age <= std::ssize(states) ? states.end()[-age] : DraftRunner::kNoState;
}

// At most twice a step's tokens are read between two steps, so the drafter catches up without holding up the job.
ModelDrafter::ModelDrafter(DraftRunner& runner, const JobPlan& plan)
    : runner_(runner),
      cache_(runner.cache_shape()),
      skipped_tokens_(runner.reads_hidden_states() ? 1 : 0),
      most_read_tokens_(2 * plan.step_tokens),
      uses_buckets_(uses_gpus(plan)) {}

/// Takes in the query's new tokens, and learns from them whether the last guesses were right.
ModelDrafter::Text& ModelDrafter::follow(const DraftQuery& query) {
  const std::span tokens = query.tokens.subspan(skipped_tokens_);
  const auto known = texts_.find(query.sequence);
  if (known == texts_.end()) {
    SequenceInput input{.prompt = std::make_shared<const std::vector<TokenId>>(tokens.begin(), tokens.end()),
                        .cache_salt = hash_combine(query.source->task().cache_salt, query.tokens.front())};
    return texts_.emplace(query.sequence, Text{std::move(input), Acceptance(&acceptance_)}).first->second;
  }
  Text& text = known->second;
  const std::span fresh = tokens.subspan(text.input.size());
  if (fresh.empty()) return text;
  text.acceptance.fade(static_cast<int>(fresh.size()));
  for (int depth = 0; depth < std::min(std::ssize(fresh), std::ssize(text.guesses)); ++depth) {
    const bool hit = text.guesses[depth].token == fresh[depth];
    text.acceptance.note(depth, text.guesses[depth].probability, hit);
    if (!hit) break;
  }
  text.guesses.clear();
  text.input.answer.insert(text.input.answer.end(), fresh.begin(), fresh.end());
  return text;
}

void ModelDrafter::release(SequenceId sequence, Text& text) {
  if (std::exchange(text.cached, std::nullopt)) cache_.release(sequence);
}

void ModelDrafter::forget(SequenceId sequence) {
  if (const auto known = texts_.extract(sequence)) release(sequence, known.mapped());
}

/// Those whose next guess is worth its row, likeliest first. None, unless together they are also worth a pass.
void ModelDrafter::keep_those_that_pay(Drafts& drafts, int depth, const StepOutlook& outlook) const {
  const auto gain_of = [&](const Draft& draft) { return draft.chance * draft.text->acceptance.at_depth(depth); };
  const auto cost_of = [&](const Draft& draft) { return draft.query->row_cost + outlook.token_cost; };
  std::erase_if(drafts, [&](const Draft& draft) {
    const bool has_room = depth < draft.query->most && draft.text->input.size() + depth <= runner_.capacity().context;
    return !has_room || draft.text->met_nan || !outlook.gains_from(gain_of(draft), cost_of(draft));
  });
  std::ranges::sort(drafts, {}, [&](const Draft& draft) { return std::pair(-gain_of(draft), draft.query->sequence); });
  const int most = std::min(outlook.spare_rows, runner_.capacity().sequences);
  if (std::ssize(drafts) > most) drafts.erase(drafts.begin() + most, drafts.end());

  double gain = 0;
  double cost = outlook.pass_cost;
  for (const Draft& draft : drafts) {
    gain += gain_of(draft);
    cost += cost_of(draft);
  }
  if (!outlook.gains_from(gain, cost)) drafts.clear();
}

/// Keeps those that the cache has room for, and whose drafts would save more time than it takes to read their texts.
void ModelDrafter::admit(Drafts& drafts, const StepOutlook& outlook) {
  const auto sharers = static_cast<double>(drafts.size());
  std::erase_if(drafts, [&](const Draft& draft) {
    Text& text = *draft.text;
    if (!text.cached) text.cached = cache_.admit(draft.query->sequence, text.input);
    if (!text.cached) return true;
    const int unread = text.input.size() - *text.cached;
    const double gain = text.acceptance.at_depth(0);
    const double steps = expected_tokens(*draft.query->source) / (1 + gain);
    const double cost = draft.query->row_cost + outlook.pass_cost / sharers;
    return unread > kMostDraftRows && !outlook.gains_from(steps * gain, steps * cost + unread * outlook.token_cost);
  });
}

/// Adds the text's tokens up to `end`, for which there is room.
void ModelDrafter::add_chunk(Batch& batch, std::vector<int64_t>& states, const Draft& draft, int end) {
  Text& text = *draft.text;
  const int first = std::exchange(text.cached.value(), end);
  SequenceChunk& chunk = batch.chunks.emplace_back(SequenceChunk{first, std::vector<TokenId>(end - first)});
  text.input.copy_tokens(first, chunk.tokens);
  cache_.place(draft.query->sequence, chunk);
  for (int position = first; position < end; ++position) states.push_back(text.state_at(position));
}

void ModelDrafter::commit(const Draft& draft) {
  cache_.commit(draft.query->sequence, draft.text->input, draft.text->cached.value());
}

/// Puts what is readable of the texts in the cache, as far as there is time and room.
void ModelDrafter::read(const Drafts& drafts) {
  for (int budget = most_read_tokens_;;) {
    Batch batch;
    std::vector<int64_t> states;
    std::vector<const Draft*> members;
    for (const Draft& draft : drafts) {
      const int first = draft.text->cached.value();
      const int room = std::min(budget, runner_.capacity().step_tokens) - batch.live_rows();
      if (room == 0 || first >= draft.readable) continue;
      const int end = cache_.reserve(draft.query->sequence, std::min(draft.readable, first + room));
      if (end == first) continue;
      add_chunk(batch, states, draft, end);
      members.push_back(&draft);
    }
    if (batch.chunks.empty()) return;
    runner_.use_kept_states(states);
    runner_.fill_cache(batch);
    for (const Draft* draft : members) commit(*draft);
    budget -= batch.live_rows();
  }
}

/// Has the last few tokens of each text. Where a GPU replays the pass, they are chained chunks.
Batch ModelDrafter::first_pass(Drafts& drafts) {
  const auto unread = [](const Draft& draft) { return draft.text->input.size() - draft.text->cached.value(); };
  int64_t rows = 0;
  for (const Draft& draft : drafts) rows += unread(draft);
  if (rows > runner_.capacity().sequences) {
    read(drafts);
    std::erase_if(drafts, [&](const Draft& draft) { return unread(draft) > 1; });
  }
  std::erase_if(drafts, [&](const Draft& draft) {
    const int length = draft.text->input.size();
    const bool lacks_room = cache_.reserve(draft.query->sequence, length) < length;
    if (lacks_room) release(draft.query->sequence, *draft.text);
    return lacks_room;
  });

  Batch batch;
  std::vector<int64_t> states;
  for (Draft& draft : drafts) {
    batch.chained |= uses_buckets_ && unread(draft) > 1;
    while (unread(draft) > 0) {
      add_chunk(batch, states, draft, uses_buckets_ ? draft.text->cached.value() + 1 : draft.text->input.size());
    }
    draft.row = batch.live_rows() - 1;
    draft.logit_row = batch.live_logit_rows() - 1;
  }
  if (!drafts.empty()) runner_.use_kept_states(states);
  return batch;
}

/// Has the last guess of each draft.
Batch ModelDrafter::next_pass(Drafts& drafts) {
  const auto length_of = [&](const Draft& draft) { return static_cast<int>(draft.tokens.size()) - skipped_tokens_; };
  std::erase_if(drafts, [&](const Draft& draft) {
    return cache_.reserve_draft(draft.query->sequence, length_of(draft)) < length_of(draft);
  });
  Batch batch;
  std::vector<int> earlier_rows;
  for (Draft& draft : drafts) {
    earlier_rows.push_back(draft.row);
    draft.row = draft.logit_row = batch.live_rows();
    cache_.place(draft.query->sequence,
                 batch.chunks.emplace_back(SequenceChunk{length_of(draft) - 1, {draft.tokens.back()}}));
  }
  if (!drafts.empty()) runner_.use_own_states(earlier_rows);
  return batch;
}

/// Runs a pass, and adds a guess to each draft whose logits are finite.
void ModelDrafter::guess(Batch batch, Drafts& drafts) {
  if (uses_buckets_) batch.bucket = bucket_for(batch.live_rows(), runner_.capacity().sequences);
  const std::vector<LogitSummary> summaries = runner_.run(batch);
  std::erase_if(drafts, [&](const Draft& draft) { return draft.text->met_nan = !summaries[draft.logit_row].finite; });

  std::vector<ChosenToken> of_rows(summaries.size());
  std::vector<TokenChoice> choices;
  for (const Draft& draft : drafts) {
    const LogitSummary& summary = summaries[draft.logit_row];
    of_rows[draft.logit_row] = {summary.best_token, summary.best_logit};
    if (auto choice = draft.query->source->choice_after(draft.tokens, summary, draft.logit_row)) {
      choices.push_back(std::move(*choice));
    }
  }
  if (!choices.empty()) {
    const auto chosen = runner_.choose_tokens(choices, drafts.front().query->source->task().rules->vocabulary);
    for (size_t index = 0; index < chosen.size(); ++index) of_rows[choices[index].row] = chosen[index];
  }

  for (Draft& draft : drafts) {
    const auto [token, logit] = of_rows[draft.logit_row];
    const double probability = std::exp(logit - summaries[draft.logit_row].log_sum_exp);
    draft.text->guesses.push_back({token, probability});
    draft.tokens.push_back(token);
    draft.chance *= draft.text->acceptance.at_probability(probability);
  }
}

std::vector<std::vector<DraftToken>> ModelDrafter::propose(std::span<const DraftQuery> queries, StepOutlook outlook) {
  Drafts drafts;
  for (const DraftQuery& query : queries) {
    Text& text = follow(query);
    const int last = text.input.size() - 1;
    const bool lacks_state = runner_.reads_hidden_states() && text.state_at(last) == DraftRunner::kNoState;
    if (!lacks_state) drafts.push_back({&query, &text, last});
  }
  keep_those_that_pay(drafts, 0, outlook);
  admit(drafts, outlook);
  Batch batch = first_pass(drafts);
  const Drafts begun = drafts;
  for (Draft& draft : drafts) draft.tokens.assign(draft.query->tokens.begin(), draft.query->tokens.end());

  std::vector<std::vector<DraftToken>> proposals(queries.size());
  for (int depth = 1; !drafts.empty(); ++depth) {
    guess(std::move(batch), drafts);
    outlook.time += outlook.pass_cost;
    for (const Draft& draft : drafts) {
      if (depth == 1) commit(draft);
      proposals[draft.query - queries.data()].push_back({draft.tokens.back(), draft.chance});
      outlook.tokens += draft.chance;
      outlook.time += draft.query->row_cost + outlook.token_cost;
      --outlook.spare_rows;
    }
    keep_those_that_pay(drafts, depth, outlook);
    batch = next_pass(drafts);
  }
  for (const Draft& draft : begun) {
    cache_.roll_back(draft.query->sequence, draft.text->input.size());
    if (draft.text->met_nan) release(draft.query->sequence, *draft.text);
  }
  return proposals;
}

void ModelDrafter::observe(std::span<const ComputedTokens> computed, StepOutlook outlook) {
  std::vector<int> rows;
  for (const auto& [query, positions, first_row] : computed) {
    for (int row = first_row; row < first_row + positions.size(); ++row) rows.push_back(row);
  }
  int64_t number = runner_.keep_states(rows);

  Drafts drafts;
  bool prompt_goes_on = false;
  for (const auto& [query, positions, first_row] : computed) {
    Text& text = follow(query);
    if (std::exchange(text.states_end, positions.end) != positions.begin) text.states.clear();
    for (int count = 0; count < positions.size(); ++count) text.states.push_back(number++);
    while (!text.states.empty() && !runner_.has_state(text.states.front())) text.states.pop_front();
    const int readable = std::min(positions.end, text.input.size() - 1);
    if (readable > 0) drafts.push_back({&query, &text, readable});
    prompt_goes_on |= positions.end + 1 < std::ssize(query.tokens);
  }
  // A prompt's last chunk waits for the first draft, so that it does not delay the first token.
  if (!prompt_goes_on) return;
  keep_those_that_pay(drafts, 0, outlook);
  admit(drafts, outlook);
  read(drafts);
}

}  // namespace lockstep
