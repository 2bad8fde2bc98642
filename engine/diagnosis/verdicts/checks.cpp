// What the ranks found when they checked the bytes that they received.

#include <algorithm>
#include <map>

#include "engine/diagnosis/verdicts/findings.h"
#include "engine/diagnosis/verdicts/wording.h"

namespace lockstep {
namespace {

Record fault_of(const RankView& rank) { return rank.status.recorder.fault.value_or(Record{}); }

bool failed_as(const RankView& rank, CheckKind kind) { return check_kind(fault_of(rank).check) == kind; }

// A damaged word must not lead outside the job.
const RankView& sender_of(const JobView& job, const RankView& receiver, const Record& record) {
  const int sender = check_sender(record.check);
  return job[sender < std::ssize(job.ranks()) ? sender : receiver.rank()];
}

// A check is written after the collective is left, so only what a rank did later shows that it is in.
bool has_checked(const RankView& rank, int64_t collective) {
  if (rank.status.recorder.fault || rank.phase() == RankPhase::Halted) return true;
  const int64_t at = rank.place.record.collective;
  if (rank.place.stance == Stance::Nowhere || at < collective) return false;
  return at > collective + (rank.place.stance == Stance::Before ? 1 : 0) || rank.phase() == RankPhase::Idle;
}

Verdict diverged(const JobView& job, const RankView& first) {
  const Record record = fault_of(first);
  const RankView& sender = sender_of(job, first, record);
  const std::vector<int> receivers = job.where([&](const RankView& rank) {
    return failed_as(rank, CheckKind::Diverged) && fault_of(rank).collective == record.collective;
  });
  const bool one_sender =
      std::ranges::all_of(receivers, [&](int rank) { return fault_of(job[rank]).check == record.check; });

  Verdict verdict{.kind = VerdictKind::Diverged, .ranks = receivers};
  locate(verdict, {Stance::Inside, record});
  if (receivers.size() == 1) {
    verdict.message =
        fmt::format("{} holds other bytes than rank {} sent in {}.", introduce(first), sender.rank(), describe(record));
  } else if (one_sender) {
    verdict.ranks = {sender.rank()};
    verdict.message = fmt::format("{} sent bytes that reached {} damaged, in {}.", introduce(sender),
                                  uncapitalised(name_ranks(receivers)), describe(record));
  } else {
    verdict.ranks.clear();
    verdict.message =
        fmt::format("{} received damaged bytes from different senders in {}. No single rank is implicated.",
                    name_ranks(receivers), describe(record));
  }
  for (const int rank : receivers) {
    verdict.evidence.push_back(
        fmt::format("Rank {}: the bytes from rank {} do not have the digest that came with them.", rank,
                    check_sender(fault_of(job[rank]).check)));
  }
  verdict.advice = "Launch again. If the same host is named again, test its memory and network, or leave it out.";
  return verdict;
}

// The odd ranks are the smallest group that was in one collective; of two such, the one that ran ahead.
Verdict mismatched(const JobView& job, const RankView& first) {
  std::map<int64_t, std::vector<int>, std::greater<>> groups;
  for (const RankView& rank : job.stage_of(first.rank())) {
    if (failed_as(rank, CheckKind::Mismatch)) groups[fault_of(rank).collective].push_back(rank.rank());
  }
  const Record record = fault_of(first);
  Verdict verdict{.kind = VerdictKind::Mismatch};
  if (groups.size() == 1) {
    verdict.ranks = {sender_of(job, first, record).rank()};
  } else {
    const auto odd = std::ranges::min_element(groups, {}, [](const auto& group) { return group.second.size(); });
    verdict.ranks = groups.extract(odd).mapped();
  }
  const std::vector<int>& others = groups.rbegin()->second;
  const Record expected = fault_of(job[others.front()]);
  locate(verdict, {Stance::Inside, expected});
  verdict.message = fmt::format("{} was in another collective while {} in {}.", introduce(job[verdict.ranks.front()]),
                                uncapitalised(name_ranks(others, "was", "were")), describe(expected));
  verdict.advice = kMismatchAdvice;
  return verdict;
}

// Whether the rank's `nonfinite` takes `step` into account yet.
bool has_concluded(const RankView& rank, int64_t step) {
  if (rank.place.stance == Stance::Nowhere || rank.place.record.step < step) return false;
  return rank.place.record.step > step || (rank.place.stance == Stance::After && rank.phase() != RankPhase::Running);
}

Verdict nonfinite(const JobView& job, const RankView& witness, const Record& record) {
  const RankView& origin = sender_of(job, witness, record);
  Verdict verdict{.kind = VerdictKind::NonFinite, .ranks = {origin.rank()}};
  locate(verdict, {Stance::Inside, record});
  verdict.message = fmt::format("{} had NaN or infinity in its part of {}. The request failed; the job goes on.",
                                introduce(origin), describe(record));
  verdict.evidence = {"Every earlier collective of that step was finite.",
                      "Where several ranks' parts are not finite, the highest rank is named."};
  verdict.advice = job.plan().type == DType::Float16
                       ? "float16 overflows at 65,504. Launch with --dtype bfloat16 or float32."
                       : "If it happens at the same site on any split, the checkpoint may be damaged: fetch it again.";
  if (job.plan().engine.fp8_cache && record.site.reads_cache()) {
    verdict.advice = "The fp8 KV cache overflows at 57,344. Launch without --kv-dtype fp8. " + verdict.advice;
  }
  return verdict;
}

}  // namespace

std::optional<Verdict> find_skip(const JobView& job) {
  const auto skipped = [&](int rank) { return job[rank].status.recorder.skipped.value_or(Record{}); };
  const RankView& skipper =
      job[std::ranges::min(job.where(&RankView::has_skipped), {}, [&](int rank) { return skipped(rank).collective; })];
  // A device's marks may come into view out of order, so the gap must be seen twice. The rank soon halts or hangs.
  if (skipper.status.unmoved_seconds == 0 && skipper.phase() != RankPhase::Halted) return std::nullopt;

  const Record record = skipped(skipper.rank());
  Verdict verdict{.kind = VerdictKind::Mismatch, .ranks = {skipper.rank()}, .advice = std::string(kMismatchAdvice)};
  verdict.waiting = job.where([&](const RankView& rank) { return rank.rank() != skipper.rank(); });
  locate(verdict, {Stance::Before, record});
  verdict.message = fmt::format("{} left out {} and went on. No token computed after that has been released.",
                                introduce(skipper), describe(record));
  verdict.evidence.push_back(fmt::format("Rank {} has no marks for that collective, and is now {}.", skipper.rank(),
                                         describe(skipper.place, skipper.phase())));
  const std::vector<int> misled = job.where(
      [&](const RankView& rank) { return rank.rank() != skipper.rank() && failed_as(rank, CheckKind::Mismatch); });
  if (!misled.empty()) {
    verdict.evidence.push_back(fmt::format("{} received the seal of another collective.", name_ranks(misled)));
  }
  return verdict;
}

std::optional<Verdict> find_failed_check(const JobView& job) {
  const std::vector<int> failed = job.where([](const RankView& rank) {
    return failed_as(rank, CheckKind::Diverged) || failed_as(rank, CheckKind::Mismatch);
  });
  if (failed.empty()) return std::nullopt;
  const RankView& first = job[std::ranges::min(failed, {}, [&](int rank) { return fault_of(job[rank]).collective; })];

  // Who is odd depends on what the other receivers found, and their reports may be older.
  const bool all_reported = std::ranges::all_of(
      job.stage_of(first.rank()), [&](const RankView& rank) { return has_checked(rank, fault_of(first).collective); });
  if (!all_reported && !job.quiet()) return std::nullopt;
  return failed_as(first, CheckKind::Diverged) ? diverged(job, first) : mismatched(job, first);
}

std::optional<Verdict> find_nonfinite(const JobView& job, int64_t step) {
  // All ranks of a stage see the same slices, and the first also sees what it hands on.
  for (const StagePlan& stage : job.plan().stages) {
    const RankView& witness = job[stage.ranks.begin];
    const std::optional<Record>& record = witness.status.recorder.nonfinite;
    if (record && record->step == step) return nonfinite(job, witness, *record);
    const bool overwritten = record && record->step > step;
    if (overwritten || !has_concluded(witness, step)) break;
  }
  return std::nullopt;
}

}  // namespace lockstep
