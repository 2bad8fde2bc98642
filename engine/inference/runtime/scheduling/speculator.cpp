#include "engine/inference/runtime/scheduling/speculator.h"

#include <algorithm>
#include <utility>

#include "engine/inference/backend/batch.h"

namespace lockstep {
namespace {

// A GPU's GEMMs take up to 16 rows in one pass over the weights. A CPU pays for each row's arithmetic.
constexpr int kMostRows = 16;
constexpr double kGpuRowCost = 0.02;
constexpr double kCpuRowCost = 0.25;

struct Candidate {
  double worth;  ///< Expected tokens for its cost.
  size_t order;
  size_t query;
  DraftToken token;
};

}  // namespace

RowCosts row_costs_of(const JobPlan& plan) {
  const bool on_gpu = plan.ranks[plan.leader()].device.kind == DeviceKind::Cuda;
  double cache_bytes = 0;
  double row_bytes = 0;  // Further experts, and a state to save.
  double weight_bytes = 0;
  for (const RankPlan& rank : plan.ranks) {
    cache_bytes += static_cast<double>(rank.reads.token_bytes + rank.reads.window_token_bytes);
    row_bytes += static_cast<double>(rank.weights_read(2) - rank.decode_bytes + rank.reads.state_bytes);
    weight_bytes += static_cast<double>(rank.decode_bytes);
  }
  return {.row = (on_gpu ? kGpuRowCost : kCpuRowCost) + row_bytes / weight_bytes,
          .position = cache_bytes / weight_bytes,
          .most_rows = kMostRows,
          .max_sequences = plan.max_sequences,
          .uses_buckets = on_gpu};
}

int Speculator::spare_rows(int sequences) const {
  const int paid_rows = costs_.uses_buckets ? bucket_for(sequences, costs_.max_sequences) : sequences;
  return std::min(std::max(costs_.most_rows, paid_rows), costs_.max_sequences) - sequences;
}

double Speculator::cost_of(const DraftQuery& query) const {
  return costs_.row + costs_.position * static_cast<double>(query.tokens.size());
}

std::vector<std::vector<TokenId>> Speculator::choose(std::span<const DraftQuery> queries) {
  int rows_left = spare_rows(static_cast<int>(queries.size()));
  double time = 1;
  std::vector<DraftQuery> asked;
  std::vector<size_t> places;
  for (size_t index = 0; index < queries.size(); ++index) {
    const DraftQuery& query = queries[index];
    time += cost_of(query);
    if (std::min(query.most, rows_left) < 1) continue;
    asked.push_back({query.sequence, query.tokens, std::min(query.most, rows_left)});
    places.push_back(index);
  }

  std::vector<Candidate> candidates;
  const std::vector<std::vector<DraftToken>> proposals = drafter_->propose(asked);
  for (size_t index = 0; index < asked.size(); ++index) {
    for (const DraftToken& token : proposals[index]) {
      candidates.push_back({token.chance / cost_of(asked[index]), candidates.size(), places[index], token});
    }
  }
  // Chances never rise along a draft, so this takes each draft from its beginning.
  std::ranges::sort(candidates, {}, [](const Candidate& one) { return std::pair(-one.worth, one.order); });

  std::vector<std::vector<TokenId>> drafts(queries.size());
  auto tokens = static_cast<double>(queries.size());
  for (const Candidate& candidate : candidates) {
    if (rows_left-- == 0 || candidate.worth <= tokens / time) break;
    drafts[candidate.query].push_back(candidate.token.token);
    tokens += candidate.token.chance;
    time += cost_of(queries[candidate.query]);
  }
  return drafts;
}

}  // namespace lockstep
