// A job in which nothing moves. A rank inside a collective waits for the others in it, an idle follower for the leader,
// and a halted rank for the end. So every chain of waiting, through any stages, leads to a rank that is frozen, or to
// one that is outside all collectives with work of its own. If there is neither, the fault lies between the ranks.

#include <algorithm>
#include <map>

#include "engine/base/units.h"
#include "engine/diagnosis/verdicts/findings.h"
#include "engine/diagnosis/verdicts/wording.h"

namespace lockstep {
namespace {

constexpr double kLeastProcessorSeconds = 10;
constexpr double kComputingShare = 0.03;  // Of one processor. A rank that only waits uses less.
constexpr int64_t kGpuSetupSteps = 2;
constexpr double kSlowestLinkBytesPerSecond = 5e6;

bool is_halted(const RankView& rank) { return rank.phase() == RankPhase::Halted; }
bool is_running(const RankView& rank) { return rank.phase() == RankPhase::Running; }
bool is_stopped(const RankView& rank) { return rank.status.process == ProcessState::Stopped; }
bool is_inside(const RankView& rank) { return rank.place.stance == Stance::Inside; }

// It fell asleep a little after its last move, and was seen asleep a little later still.
bool is_asleep(const RankView& rank, const DiagnosisLimits& limits) {
  return rank.status.asleep_seconds >= limits.stall * 2 / 3;
}

// A process that is waiting for a processor has no heartbeat either.
bool is_frozen(const RankView& rank, const DiagnosisLimits& limits) {
  const double age = rank.status.heartbeat_age_seconds;
  if (is_stopped(rank)) return age >= limits.stall / 2;
  return age >= (is_asleep(rank, limits) ? limits.heartbeat : limits.busy);
}

bool may_be_freezing(const RankView& rank, const DiagnosisLimits& limits) {
  return is_stopped(rank) || rank.status.heartbeat_age_seconds >= limits.stall * 2 / 3;
}

bool is_setting_up(const RankView& rank) {
  return rank.on_gpu() && (rank.status.recorder.setting_up || rank.place.record.step < kGpuSetupSteps);
}

// A GPU rank's host thread polls, so only the clock tells. A CPU rank is judged by what its threads do, which a crowded
// machine cannot falsify. Returns the limit that a rank outside all collectives has passed, if it has.
std::optional<std::string> passed_limit(const JobView& job, const RankView& rank) {
  const DiagnosisLimits& limits = job.limits();
  const auto after = [&](double seconds) -> std::optional<std::string> {
    if (job.quiet_seconds() < seconds) return std::nullopt;
    return fmt::format("{:.1f} s without progress", seconds);
  };
  const bool in_step = rank.place.stance == Stance::Before;
  const double work =
      limits.adapts ? work_seconds(job.plan(), rank.plan, rank.status.recorder, rank.place.record.site) : 0;
  if (rank.on_gpu()) {
    const bool host_works = is_setting_up(rank) || (!in_step && rank.rank() == job.plan().leader());
    return after((host_works ? limits.setup : limits.stall) + (in_step ? work : 0));
  }
  if (is_asleep(rank, limits) || (in_step && !limits.adapts)) return after(limits.stall);
  const double used = rank.status.unmoved_cpu_seconds;
  if (in_step && used >= kLeastProcessorSeconds + work) {
    return fmt::format("{:.0f} s of processor time, for a step of this size", kLeastProcessorSeconds + work);
  }
  return in_step && used >= kComputingShare * rank.status.unmoved_seconds ? std::nullopt : after(limits.busy);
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
  const auto is_between_steps = [](const RankView& rank) {
    return is_running(rank) && !rank.place.pending() && !rank.status.recorder.sending;
  };
  const int leader = job.plan().leader();
  workers = job.where([&](const RankView& rank) { return is_between_steps(rank) && rank.rank() != leader; });
  if (workers.empty() && is_between_steps(job[leader])) return {leader};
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
    return fmt::format("Look at {} with nvidia-smi on {}, and for Xid errors in dmesg. Then restart the job.",
                       label(rank.plan.device), rank.plan.host);
  }
  if (!rank.status.stack.empty()) return "Its stack shows where it is stuck. Restart the job.";
  return fmt::format("'gdb -p {}' on {} shows where it is. Then restart the job.", rank.status.process_id,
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
  const std::optional<std::string> limit = frozen ? std::nullopt : passed_limit(job, first);
  if (limit) verdict.evidence.push_back(fmt::format("The limit here is {}.", *limit));
  return verdict;
}

std::optional<Verdict> find_stuck_check(const JobView& job) {
  const std::vector<int> stuck = job.where([&](const RankView& rank) {
    return rank.on_gpu() && !is_stopped(rank) && rank.status.recorder.checking_seconds >= job.limits().checking;
  });
  if (stuck.empty()) return std::nullopt;
  const RankView& first = job[stuck.front()];
  return Verdict{.kind = VerdictKind::Stalled,
                 .ranks = stuck,
                 .message = fmt::format("{} has been stuck for {} in a check of its device.", introduce(first),
                                        describe_duration(first.status.recorder.checking_seconds)),
                 .advice = advise_on_stall(first, false)};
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
  name_broken_links(verdict, job);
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

  const double bytes = static_cast<double>(record.bytes) * static_cast<double>(entered.size());
  const double setup = job.any(is_setting_up) ? job.limits().setup : 0;
  const double limit = job.limits().transport + setup + bytes / kSlowestLinkBytesPerSecond;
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

std::optional<Verdict> find_hang(const JobView& job) {
  if (!job.quiet()) return std::nullopt;
  const DiagnosisLimits& limits = job.limits();

  // While all are idle, an open request depends on the leader alone.
  const bool under_way = job.any(is_running);
  const std::vector<int> frozen = job.where([&](const RankView& rank) {
    return is_frozen(rank, limits) && (under_way || (job.seen().has_work && rank.rank() == job.plan().leader()));
  });
  if (!frozen.empty()) return stalled(job, frozen);
  if (std::optional<Verdict> stuck = find_stuck_check(job)) return stuck;
  if (std::optional<Verdict> broken = find_broken_connection(job)) return broken;
  if (job.any([&](const RankView& rank) { return may_be_freezing(rank, limits); })) return std::nullopt;

  std::vector<int> workers = find_workers(job);
  if (workers.empty()) return find_stuck_collective(job);
  std::erase_if(workers, [&](int rank) { return !passed_limit(job, job[rank]); });
  return workers.empty() ? std::nullopt : std::optional(stalled(job, workers));
}

}  // namespace lockstep
