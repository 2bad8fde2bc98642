#include "engine/diagnosis/audit/findings.h"

#include <algorithm>
#include <map>

#include <fmt/ranges.h>

#include "engine/base/units.h"
#include "engine/diagnosis/verdicts/wording.h"
#include "engine/inference/planner/rank_shard.h"

namespace lockstep {
namespace {

constexpr std::string_view kSelftest = "'lockstep selftest' checks a device against a slow reference";

std::string introduce_ranks(std::span<const int> ranks, const JobPlan& plan) {
  return ranks.size() > 1 ? name_ranks(ranks) : introduce(plan.ranks[ranks.front()]);
}

std::string describe_place(const Dispute& dispute) {
  const char* what = dispute.part == TracedPart::Hidden   ? "the hidden state after "
                     : dispute.part == TracedPart::Choice ? "the choice from the "
                                                          : "";
  return fmt::format("step {}, {}{}", format_count(dispute.step), what, describe(dispute.site));
}

}  // namespace

Verdict verdict_on(const Dispute& dispute, const JobPlan& plan, std::span<const std::string> replays) {
  Verdict verdict{.kind = VerdictKind::Diverged, .step = dispute.step, .site = dispute.site};
  const std::vector<int>& convicted = dispute.convicted;
  if (convicted.empty()) {
    verdict.message = fmt::format(
        "{} compute different results from the same input, first at {}. It is a tie: each repeats itself, and none is "
        "outvoted. No single rank is implicated.",
        name_ranks(dispute.involved), describe_place(dispute));
    verdict.advice = fmt::format("Audit again with one more device of the same kind. {}: run it on each.", kSelftest);
  } else if (convicted.size() > 1 && convicted.size() == plan.ranks.size()) {
    verdict.message =
        fmt::format("Every rank's result changes from replay to replay, first at {}. No single rank is implicated.",
                    describe_place(dispute));
    verdict.advice = "Report this with the incident file: it is more likely a fault of Lockstep than of all devices.";
  } else {
    verdict.ranks = convicted;
    verdict.message = fmt::format("{} compute{} wrongly, first at {}.", introduce_ranks(convicted, plan),
                                  convicted.size() == 1 ? "s" : "", describe_place(dispute));
    verdict.advice = fmt::format(
        "Distrust this job's answers, and leave the device out (--exclude). {}; also look at its memory errors, "
        "temperature and clocks.",
        kSelftest);
  }
  verdict.evidence = dispute.evidence;
  verdict.evidence.emplace_back("Everything before it was equal in all replays, bit for bit.");
  verdict.evidence.insert(verdict.evidence.end(), replays.begin(), replays.end());
  return verdict;
}

Verdict renumbered(Verdict verdict, int replay, std::span<const int> order) {
  if (std::ranges::is_sorted(order)) return verdict;
  for (std::vector<int>* ranks : {&verdict.ranks, &verdict.waiting}) {
    for (int& rank : *ranks) rank = order[rank];
    std::ranges::sort(*ranks);
  }
  verdict.message = fmt::format("In replay {}, whose ranks from 0 on were the job's {}: {}", replay,
                                fmt::join(order, ", "), verdict.message);
  return verdict;
}

std::string describe_agreement(const JobPlan& plan, size_t steps, bool moved_every_column) {
  const std::string agreed = fmt::format("Two replays agree bit for bit, in every slice of {} step{}.",
                                         format_count(static_cast<int64_t>(steps)), steps == 1 ? "" : "s");
  if (ranks_on_device(plan, 0) == std::ssize(plan.ranks)) {
    return fmt::format(
        "{} {}, so this shows that the device repeats itself, but not that it is right: it could make the same mistake "
        "each time. {}.",
        agreed, plan.ranks.size() == 1 ? "The job has one rank" : "All ranks share one device", kSelftest);
  }
  return agreed + (moved_every_column
                       ? " Two different ranks computed each column."
                       : " The ranks could not simply change places, so some kept some of their columns.");
}

std::string describe_unlike(const JobPlan& plan) {
  std::map<std::string, std::vector<int>> ranks_by_name;
  for (const RankPlan& rank : plan.ranks) ranks_by_name[rank.device.name].push_back(rank.rank);
  std::vector<std::string> kinds;
  kinds.reserve(ranks_by_name.size());
  for (const auto& [name, ranks] : ranks_by_name) {
    kinds.push_back(fmt::format("{}: {}", uncapitalised(name_ranks(ranks)), name));
  }
  return fmt::format(
      "These devices cannot be compared: they are of unlike kinds, and round differently ({}). Audit each kind by "
      "itself, with --include.",
      fmt::join(kinds, "; "));
}

}  // namespace lockstep
