#include "engine/inference/runtime/speculation/speculator.h"

#include <algorithm>
#include <utility>

#include "engine/inference/backend/batch.h"

namespace lockstep {
namespace {

// A CPU pays for each row's arithmetic.
constexpr double kGpuRowCost = 0.02;
constexpr double kCpuRowCost = 0.25;

struct Candidate {
  double price;  ///< Time for each expected token.
  size_t order;
  size_t query;
  DraftToken token;
};

}  // namespace

RowCosts row_costs_of(const JobPlan& plan) {
  const bool on_gpu = plan.ranks[plan.leader()].device.kind == DeviceKind::Cuda;
  RowCosts costs{.most_rows = kMostDraftRows, .max_sequences = plan.max_sequences, .uses_buckets = on_gpu};
  if (plan.engine.draft_tokens) {
    costs.longest_draft = *plan.engine.draft_tokens;
    return costs;
  }
  double cache_bytes = 0;
  double row_bytes = 0;  // Further experts, and a state to save.
  double weight_bytes = 0;
  for (const RankPlan& rank : plan.ranks) {
    cache_bytes += static_cast<double>(rank.reads.token_bytes + rank.reads.window_token_bytes);
    row_bytes += static_cast<double>(rank.weights_read(2) - rank.decode_bytes + rank.reads.state_bytes);
    weight_bytes += static_cast<double>(rank.decode_bytes);
  }
  costs.row = (on_gpu ? kGpuRowCost : kCpuRowCost) + row_bytes / weight_bytes;
  costs.position = cache_bytes / weight_bytes;
  if (plan.drafter) {
    costs.drafter_pass = plan.drafter->pass_cost;
    costs.drafter_token = plan.drafter->token_cost;
  }
  return costs;
}

int Speculator::spare_rows(int sequences) const {
  const int paid_rows = costs_.uses_buckets ? bucket_for(sequences, costs_.max_sequences) : sequences;
  return std::min(std::max(costs_.most_rows, paid_rows), costs_.max_sequences) - sequences;
}

double Speculator::cost_of(const DraftQuery& query) const {
  return costs_.row + costs_.position * static_cast<double>(query.tokens.size());
}

// The leader drafts for each of the steps under way, and all of them wait for that.
StepOutlook Speculator::outlook_of(std::span<const DraftQuery> queries, int steps) const {
  StepOutlook outlook{.tokens = static_cast<double>(queries.size()),
                      .spare_rows = spare_rows(static_cast<int>(queries.size())),
                      .pass_cost = steps * costs_.drafter_pass,
                      .token_cost = steps * costs_.drafter_token};
  for (const DraftQuery& query : queries) outlook.time += cost_of(query);
  return outlook;
}

std::vector<std::vector<TokenId>> Speculator::choose(std::span<const DraftQuery> queries, int steps) {
  StepOutlook outlook = outlook_of(queries, steps);
  std::vector<DraftQuery> asked;
  std::vector<size_t> places;
  for (size_t index = 0; index < queries.size(); ++index) {
    DraftQuery query = queries[index];
    query.most = std::min({query.most, outlook.spare_rows, costs_.longest_draft});
    query.row_cost = cost_of(query);
    if (query.most < 1) continue;
    asked.push_back(query);
    places.push_back(index);
  }

  std::vector<Candidate> candidates;
  const std::vector<std::vector<DraftToken>> proposals = drafter_->propose(asked, outlook);
  for (size_t index = 0; index < asked.size(); ++index) {
    for (const DraftToken& token : proposals[index]) {
      candidates.push_back({asked[index].row_cost / token.chance, candidates.size(), places[index], token});
    }
  }
  // Chances never rise along a draft, so this takes each draft from its beginning.
  std::ranges::sort(candidates, {}, [](const Candidate& one) { return std::pair(one.price, one.order); });

  std::vector<std::vector<TokenId>> drafts(queries.size());
  for (const Candidate& candidate : candidates) {
    if (outlook.spare_rows-- == 0 || !outlook.gains_from(1, candidate.price)) break;
    drafts[candidate.query].push_back(candidate.token.token);
    outlook.tokens += candidate.token.chance;
    outlook.time += cost_of(queries[candidate.query]);
  }
  return drafts;
}

void Speculator::observe(const ScheduledStep& step, const std::map<SequenceId, Sequence>& sequences, int steps) {
  const auto members = static_cast<int>(std::ranges::count(step.entries, false, &ScheduledStep::Entry::is_draft));
  if (members >= std::min(costs_.most_rows, costs_.max_sequences)) return;

  std::vector<DraftQuery> queries;
  std::vector<ComputedTokens> computed;
  for (int index = 0, end_row = 0; index < std::ssize(step.entries); ++index) {
    const ScheduledStep::Entry& entry = step.entries[index];
    const SequenceChunk& chunk = step.batch.chunks[index];
    const int first_row = std::exchange(end_row, end_row + static_cast<int>(chunk.tokens.size()));
    const auto found = sequences.find(entry.sequence);
    if (found == sequences.end()) continue;
    const Sequence& sequence = found->second;
    if (entry.is_draft) {
      // Only a draft token that was accepted has been followed by another.
      if (entry.computed_tokens < std::ssize(sequence.tokens())) ++computed.back().positions.end;
      continue;
    }
    DraftQuery& query =
        queries.emplace_back(DraftQuery{entry.sequence, sequence.tokens(), sequence.most_drafted(), &sequence});
    query.row_cost = cost_of(query);
    computed.push_back({query, {chunk.first_position, entry.computed_tokens}, first_row});
  }
  drafter_->observe(computed, outlook_of(queries, steps));
}

}  // namespace lockstep
