#include "engine/diagnosis/wording.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <tuple>

#include "engine/base/units.h"

namespace lockstep {
namespace {

constexpr size_t kMaxDetailedRanks = 8;

std::string describe_process(const RankView& rank) {
  const RankStatus& status = rank.status;
  const std::string process = fmt::format("{} is process {}", introduce(rank), status.process_id);
  if (status.process == ProcessState::Exited) return process + ", which has ended.";
  return fmt::format("{}, {}. Last heartbeat {:.1f} s ago; {:.1f} s of processor time in the {:.1f} s since it moved.",
                     process, status.process == ProcessState::Stopped ? "stopped by a signal or a debugger" : "alive",
                     status.heartbeat_age_seconds, status.unmoved_cpu_seconds, status.unmoved_seconds);
}

}  // namespace

std::string introduce(const RankView& rank) {
  return fmt::format("Rank {} ({}, {})", rank.rank(), rank.plan.host, label(rank.plan.device));
}

std::string name_ranks(std::span<const int> ranks) {
  return (ranks.size() == 1 ? "Rank " : "Ranks ") + format_ranges(ranks);
}

std::string name_ranks(std::span<const int> ranks, std::string_view singular, std::string_view plural) {
  return fmt::format("{} {}", name_ranks(ranks), ranks.size() == 1 ? singular : plural);
}

std::string uncapitalised(std::string text) {
  if (!text.empty()) text.front() = static_cast<char>(std::tolower(static_cast<unsigned char>(text.front())));
  return text;
}

std::string describe(const Record& record) {
  return fmt::format("{} {} (step {}, {})", to_string(record.kind), format_count(record.collective),
                     format_count(record.step), describe(record.site));
}

std::string describe(const Place& place, RankPhase phase) {
  if (place.stance == Stance::Nowhere) {
    return phase < RankPhase::Idle ? fmt::format("while {}", to_string(phase)) : "before the first step";
  }
  if (place.stance == Stance::Inside) return "inside " + describe(place.record);
  if (place.stance == Stance::BeforeStep) return "between steps, before " + describe(place.record);
  return (place.stance == Stance::Before ? "before " : "after ") + describe(place.record);
}

std::string describe_duration(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  return whole < 120 ? fmt::format("{} s", whole) : fmt::format("{} min", whole / 60);
}

std::string advise_to_resume(const RankView& rank) {
  return fmt::format(
      "A signal or a debugger has stopped it. Run 'kill -CONT {}' on {} and the job goes on, or stop the job.",
      rank.status.process_id, rank.plan.host);
}

void locate(Verdict& verdict, const Place& place) {
  if (place.stance == Stance::Nowhere) return;
  verdict.step = place.record.step;
  verdict.collective = place.record.collective;
  verdict.site = place.record.site;
}

void add_rank_evidence(Verdict& verdict, const JobView& job) {
  for (const int rank : std::span(verdict.ranks).first(std::min(verdict.ranks.size(), kMaxDetailedRanks))) {
    if (job[rank].observation.status) verdict.evidence.push_back(describe_process(job[rank]));
  }
  std::map<std::tuple<int64_t, Stance, CollectiveKind, RankPhase>, std::vector<int>> groups;
  for (const RankView& rank : job.ranks()) {
    groups[{rank.place.record.collective, rank.place.stance, rank.place.record.kind, rank.phase()}].push_back(
        rank.rank());
  }
  for (const auto& [position, ranks] : groups) {
    const RankView& first = job[ranks.front()];
    const std::string where = first.launching() ? "" : ", " + describe(first.place, first.phase());
    verdict.evidence.push_back(fmt::format("{}: {}{}.", name_ranks(ranks), to_string(first.phase()), where));
  }
}

}  // namespace lockstep
