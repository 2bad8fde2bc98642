// A job in which nothing moves. A rank inside a collective waits for the others in it, an idle follower for the leader,
// and a halted rank for the end. So every chain of waiting, through any stages, leads to a rank that is frozen, or to
// one that is outside all collectives with work of its own. If there is neither, the fault lies between the ranks.

#include <algorithm>
#include <map>

#include "engine/base/units.h"
#include "engine/diagnosis/findings.h"
#include "engine/diagnosis/wording.h"

namespace lockstep {
namespace {

// Of one processor. A rank that only waits uses less; one that computes gets more, even on a crowded machine.
constexpr double kComputingShare = 0.03;
constexpr int64_t kGpuSetupSteps = 2;
constexpr double kSlowestLinkBytesPerSecond = 5e6;

bool is_halted(const RankView& rank) { return rank.phase() == RankPhase::Halted; }
bool is_running(const RankView& rank) { return rank.phase() == RankPhase::Running; }
bool is_stopped(const RankView& rank) { return rank.status.process == ProcessState::Stopped; }
bool is_inside(const RankView& rank) { return rank.place.stance == Stance::Inside; }

// A late heartbeat alone may be a crowded machine, so it has to be later.
bool is_frozen(const RankView& rank, const DiagnosisLimits& limits) {
  return rank.status.heartbeat_age_seconds >= limits.stall_seconds * (is_stopped(rank) ? 0.5 : 2);
}

bool may_be_freezing(const RankView& rank, const DiagnosisLimits& limits) {
  return is_stopped(rank) || rank.status.heartbeat_age_seconds >= limits.stall_seconds / 2;
}

// How long a live rank may stay outside all collectives. A GPU rank's host thread polls, so its processor time says
// nothing.
double allowance_seconds(const RankView& rank, const DiagnosisLimits& limits) {
  if (!rank.on_gpu()) {
    const bool computing = rank.status.unmoved_cpu_seconds >= kComputingShare * rank.status.unmoved_seconds;
    return std::max(limits.stall_seconds, computing ? limits.computing_seconds : 0);
  }
  const Record& next = rank.place.record;
  const bool opens_step = next.site.kind == SiteKind::Embedding || next.kind == CollectiveKind::Receive;
  const bool host_may_work = rank.place.stance != Stance::Before || opens_step || next.step < kGpuSetupSteps;
  return std::max(limits.stall_seconds, host_may_work ? limits.gpu_setup_seconds : 0);
}

// The ranks on whose own work the job depends now.
std::vector<int> find_workers(const JobView& job) {
  std::vector<int> workers =
      job.where([](const RankView& rank) { return rank.place.stance == Stance::Before && !is_halted(rank); });
  if (!workers.empty()) {
    const int64_t earliest = job.rearmost(workers).place.record.collective;
    std::erase_if(workers, [&](int rank) { return job[rank].place.record.collective != earliest; });
    return workers;
  }
  // Between steps the leader waits for each follower to come back for a plan, and then for the plan to be taken.
  const int leader = job.plan().leader();
  workers = job.where(
      [&](const RankView& rank) { return is_running(rank) && !rank.place.pending() && rank.rank() != leader; });
  if (workers.empty() && is_running(job[leader]) && !job.any(is_inside)) return {leader};
  return workers;
}

std::string state_the_stall(const RankView& rank, const Place& place, bool frozen) {
  if (place.stance == Stance::Before) {
    return fmt::format("{} {}has not entered {}.", introduce(rank), frozen ? "is frozen and " : "",
                       describe(place.record));
  }
  return fmt::format("{} is {} {}.", introduce(rank), frozen ? "frozen" : "stuck", describe(place, rank.phase()));
}

std::string advise_on_stall(const RankView& rank, bool frozen) {
  if (is_stopped(rank)) return advise_to_resume(rank);
  if (frozen)
    return fmt::format("The process gets no processor time. Check whether {} is swapping or paused.", rank.plan.host);
  if (rank.on_gpu()) {
    return fmt::format(
        "Look at {} with nvidia-smi on {}, and for Xid errors in dmesg. Then stop the job and launch again.",
        label(rank.plan.device), rank.plan.host);
  }
  return fmt::format("'gdb -p {}' on {} shows where it is. Then stop the job and launch again.", rank.status.process_id,
                     rank.plan.host);
}

Verdict stalled(const JobView& job, const std::vector<int>& suspects) {
  const RankView& first = job.rearmost(suspects);
  const bool frozen = is_frozen(first, job.limits());
  const Place place = job.missed_at(first.rank());
  Verdict verdict{.kind = VerdictKind::Stalled, .ranks = suspects, .advice = advise_on_stall(first, frozen)};
  locate(verdict, place);
  verdict.message = state_the_stall(first, place, frozen);

  std::vector<int> others = suspects;
  std::erase(others, first.rank());
  if (!others.empty()) verdict.message += fmt::format(" {} stalled too.", name_ranks(others, "is", "are"));

  // In a job that is idle all over, the time unmoved is no time of waiting.
  const bool under_way = job.any(is_running);
  verdict.waiting = job.where([&](const RankView& rank) {
    return under_way && rank.place.stance != Stance::Before && !std::ranges::binary_search(suspects, rank.rank());
  });
  const std::string time = describe_duration(under_way ? job.quiet_seconds() : first.status.heartbeat_age_seconds);
  verdict.message += verdict.waiting.empty()
                         ? fmt::format(" Nothing has moved for {}.", time)
                         : fmt::format(" {} waited {}.", name_ranks(verdict.waiting, "has", "have"), time);
  const double limit = frozen ? job.limits().stall_seconds : allowance_seconds(first, job.limits());
  verdict.evidence.push_back(fmt::format("The limit here is {:g} s without progress.", limit));
  return verdict;
}

// Ranks that entered one collective with different sizes never meet.
std::optional<Verdict> find_size_mismatch(const JobView& job, const Record& record, const std::vector<int>& entered) {
  std::map<int64_t, std::vector<int>> by_size;
  for (const int rank : entered) by_size[job[rank].place.record.bytes].push_back(rank);
  if (by_size.size() < 2) return std::nullopt;

  Verdict verdict{.kind = VerdictKind::Mismatch, .waiting = entered};
  for (const auto& [bytes, ranks] : by_size) {
    verdict.evidence.push_back(fmt::format("{}: {} bytes.", name_ranks(ranks), format_count(bytes)));
    if (2 * ranks.size() <= entered.size()) continue;
    verdict.waiting = ranks;
    std::ranges::set_difference(entered, ranks, std::back_inserter(verdict.ranks));
  }
  locate(verdict, {Stance::Inside, record});
  verdict.message = verdict.ranks.empty()
                        ? fmt::format("{} entered {} with different sizes. No single rank is implicated.",
                                      name_ranks(entered), describe(record))
                        : fmt::format("{} entered {} with another size than {}.", introduce(job[verdict.ranks.front()]),
                                      describe(record), uncapitalised(name_ranks(verdict.waiting)));
  verdict.advice = kMismatchAdvice;
  return verdict;
}

Verdict transport(const JobView& job, const Place& place, const std::string& statement) {
  Verdict verdict{.kind = VerdictKind::Transport,
                  .waiting = job.where([](const RankView&) { return true; }),
                  .message = statement + " No single rank is implicated.",
                  .advice =
                      "Every process is alive, so look at the links between them: cables, firewalls, and for GPUs "
                      "a launch with NCCL_DEBUG=INFO."};
  locate(verdict, place);
  return verdict;
}

std::optional<Verdict> find_broken_connection(const JobView& job) {
  const std::vector<int> halted = job.where(is_halted);
  if (halted.empty()) return std::nullopt;
  const RankView& first = job.rearmost(halted);
  return transport(job, first.place,
                   fmt::format("{} lost the connection to a peer {}, though every rank is alive.", name_ranks(halted),
                               describe(first.place, first.phase())));
}

std::optional<Verdict> find_stuck_collective(const JobView& job) {
  const std::vector<int> inside = job.where(is_inside);
  if (inside.empty()) return std::nullopt;
  const RankView& first = job.rearmost(inside);
  const Record& record = first.place.record;
  const std::vector<int> entered = job.where(
      [&](const RankView& rank) { return is_inside(rank) && rank.place.record.collective == record.collective; });
  if (std::optional<Verdict> mismatch = find_size_mismatch(job, record, entered)) return mismatch;

  const auto bytes = static_cast<double>(record.bytes * std::ssize(entered));
  const double setup = first.on_gpu() && record.step < kGpuSetupSteps ? job.limits().gpu_setup_seconds : 0;
  const double limit = job.limits().transport_seconds + setup + bytes / kSlowestLinkBytesPerSecond;
  if (job.quiet_seconds() < limit) return std::nullopt;

  const int64_t step =
      job[std::ranges::max(inside, {}, [&](int rank) { return job[rank].place.record.step; })].place.record.step;
  const std::vector<int> planless = job.where([&](const RankView& rank) {
    return rank.phase() == RankPhase::Idle && (rank.place.stance == Stance::Nowhere || rank.place.record.step < step);
  });
  const std::string time = describe_duration(job.quiet_seconds());
  Verdict verdict = transport(
      job, first.place,
      planless.empty() ? fmt::format("All ranks of {} entered it, and {} not finished in {}.", describe(record),
                                     uncapitalised(name_ranks(entered, "has", "have")), time)
                       : fmt::format("The leader's plan for step {} has not reached {} in {}.", format_count(step),
                                     uncapitalised(name_ranks(planless)), time));
  verdict.evidence.push_back(fmt::format("The limit here is {:.0f} s without progress.", limit));
  return verdict;
}

}  // namespace

std::optional<Verdict> find_hang(const JobView& job, bool has_work) {
  if (!job.quiet()) return std::nullopt;
  const DiagnosisLimits& limits = job.limits();

  // While all are idle, an open request depends on the leader alone.
  const bool under_way = job.any(is_running);
  const std::vector<int> frozen = job.where([&](const RankView& rank) {
    return is_frozen(rank, limits) && (under_way || (has_work && rank.rank() == job.plan().leader()));
  });
  if (!frozen.empty()) return stalled(job, frozen);
  if (std::optional<Verdict> broken = find_broken_connection(job)) return broken;
  if (job.any([&](const RankView& rank) { return may_be_freezing(rank, limits); })) return std::nullopt;

  std::vector<int> workers = find_workers(job);
  if (workers.empty()) return find_stuck_collective(job);
  std::erase_if(workers, [&](int rank) { return job.quiet_seconds() < allowance_seconds(job[rank], limits); });
  return workers.empty() ? std::nullopt : std::optional(stalled(job, workers));
}

}  // namespace lockstep
