#include "engine/diagnosis/audit/comparison.h"

#include <algorithm>
#include <limits>
#include <set>
#include <tuple>

#include <fmt/ranges.h>

#include "engine/base/units.h"

namespace lockstep {
namespace {

constexpr size_t kMostEvidence = 4;
constexpr size_t kMostVotesShown = 8;

struct Witness {
  int replay;
  int rank;
  const PartDigest* part;
};

/// Sorts as the forward pass runs, on any split: by layer, by site within it, and by part.
using Checkpoint = std::tuple<int, SiteKind, TracedPart>;

Checkpoint checkpoint_of(const PartDigest& part, const ReplayTrace& replay) {
  const auto [kind, index] = part.site;
  if (kind == SiteKind::StageInput) return {replay.stages.at(index).layers.begin, kind, part.part};
  return {kind == SiteKind::Logits ? std::numeric_limits<int>::max() : index, kind, part.part};
}

bool agree(const std::vector<Witness>& witnesses) {
  std::map<int, uint64_t> sums;
  std::set<uint64_t> results;
  for (const auto& [replay, rank, part] : witnesses) {
    if (part->impossible) return false;
    if (part->part == TracedPart::Slice) {
      sums[replay] += part->digest;
    } else {
      results.insert(part->digest);
    }
  }
  for (const auto& [replay, sum] : sums) results.insert(sum);
  return results.size() == 1;
}

struct Vote {
  int replay;
  int rank;
  uint64_t digest;
};

/// All that was computed for the same columns, be they a slice or a tile. The narrowest come first.
std::map<std::pair<int, int>, std::vector<Vote>> votes_by_columns(const std::vector<Witness>& witnesses) {
  std::map<std::pair<int, int>, std::vector<Vote>> votes;
  for (const auto& [replay, rank, part] : witnesses) {
    const Range columns = part->columns;
    if (part->tiles.size() != 1) votes[{columns.size(), columns.begin}].push_back({replay, rank, part->digest});
    int first = columns.begin;
    for (const uint64_t digest : part->tiles) {
      votes[{std::min(part->tile_columns, columns.end - first), first}].push_back({replay, rank, digest});
      first += part->tile_columns;
    }
  }
  return votes;
}

struct Ruling {
  std::set<int> convicted;
  std::set<int> involved;
};

Ruling rule_on(const std::vector<Vote>& votes, std::span<const RankPlan> ranks) {
  std::map<int, std::set<uint64_t>> results_of;
  std::map<uint64_t, std::set<int>> backers_of;
  for (const Vote& vote : votes) {
    results_of[vote.rank].insert(vote.digest);
    backers_of[vote.digest].insert(vote.rank);
  }
  Ruling ruling;
  if (backers_of.size() == 1) return ruling;
  for (const auto& [rank, results] : results_of) {
    const DeviceInfo& device = ranks[rank].device;
    const auto is_alike = [&](int other) { return are_alike(device, ranks[other].device); };
    const auto peers = std::ranges::count_if(results_of, [&](const auto& voter) { return is_alike(voter.first); });
    const uint64_t own = *results.begin();
    const bool outvoted = std::ranges::any_of(backers_of, [&](const auto& result) {
      return result.first != own && 2 * std::ranges::count_if(result.second, is_alike) > peers;
    });
    ruling.involved.insert(rank);
    if (results.size() > 1 || outvoted) ruling.convicted.insert(rank);
  }
  return ruling;
}

std::string name_columns(const PartDigest& part, Range columns) {
  if (part.part == TracedPart::Hidden) return "The hidden state";
  if (part.part == TracedPart::Choice) return "The choice of tokens";
  return fmt::format("{} {}–{}", part.site.kind == SiteKind::Embedding ? "The rows of tokens" : "Columns",
                     format_count(columns.begin), format_count(columns.end - 1));
}

std::string describe_votes(const std::vector<Vote>& votes) {
  std::map<uint64_t, std::vector<std::string>> backers;
  for (const Vote& vote : votes)
    backers[vote.digest].push_back(fmt::format("rank {} in replay {}", vote.rank, vote.replay));
  std::vector<std::string> results;
  for (auto& [digest, names] : backers) {
    if (names.size() > kMostVotesShown) {
      names[kMostVotesShown - 1] = fmt::format("{} more", names.size() - kMostVotesShown + 1);
      names.resize(kMostVotesShown);
    }
    results.push_back(fmt::format("{:08x} from {}", digest >> 32, fmt::join(names, ", ")));
  }
  return fmt::to_string(fmt::join(results, "; "));
}

std::string describe_impossible(const Witness& witness) {
  return fmt::format("In replay {}, rank {} {}.", witness.replay, witness.rank,
                     witness.part->site.kind == SiteKind::Embedding
                         ? "had other numbers than zero in the row of a token that it does not hold"
                         : "changed the hidden state while it handed it over");
}

Dispute judge(int64_t step, const std::vector<Witness>& witnesses, std::span<const RankPlan> ranks) {
  const PartDigest& first = *witnesses.front().part;
  Dispute dispute{step, first.site, first.part};
  Ruling all;
  std::vector<std::string> other_evidence;
  for (const Witness& witness : witnesses) {
    if (!witness.part->impossible) continue;
    all.convicted.insert(witness.rank);
    dispute.evidence.push_back(describe_impossible(witness));
  }
  for (const auto& [place, votes] : votes_by_columns(witnesses)) {
    Ruling ruling = rule_on(votes, ranks);
    std::vector<std::string>& evidence = ruling.convicted.empty() ? other_evidence : dispute.evidence;
    if (!ruling.involved.empty() && evidence.size() < kMostEvidence) {
      const Range columns = Range{0, place.first}.shifted(place.second);
      evidence.push_back(fmt::format("{}: {}.", name_columns(first, columns), describe_votes(votes)));
    }
    all.convicted.merge(ruling.convicted);
    all.involved.merge(ruling.involved);
  }
  // Slices that have no columns in common differ only as a whole.
  if (all.involved.empty() && all.convicted.empty()) {
    for (const Witness& witness : witnesses) all.involved.insert(witness.rank);
  }
  if (dispute.evidence.empty()) dispute.evidence = std::move(other_evidence);
  dispute.convicted.assign(all.convicted.begin(), all.convicted.end());
  dispute.involved.assign(all.involved.begin(), all.involved.end());
  return dispute;
}

}  // namespace

bool are_alike(const DeviceInfo& one, const DeviceInfo& other) {
  return one.kind == other.kind && (one.kind == DeviceKind::Cpu || one.name == other.name);
}

std::optional<Dispute> find_dispute(std::span<const ReplayTrace> replays, std::span<const RankPlan> ranks) {
  for (int64_t step = 0;; ++step) {
    std::map<Checkpoint, std::vector<Witness>> checkpoints;
    for (const ReplayTrace& replay : replays) {
      const auto traces = replay.steps.find(step);
      if (traces == replay.steps.end()) continue;
      for (const StepTraced& trace : traces->second) {
        for (const PartDigest& part : trace.parts) {
          checkpoints[checkpoint_of(part, replay)].push_back({replay.number, trace.rank, &part});
        }
      }
    }
    if (checkpoints.empty()) return std::nullopt;
    for (const auto& [checkpoint, witnesses] : checkpoints) {
      if (!agree(witnesses)) return judge(step, witnesses, ranks);
    }
  }
}

}  // namespace lockstep
