#include "engine/diagnosis/verdicts/evidence.h"

#include <algorithm>
#include <map>
#include <tuple>

#include <fmt/format.h>

#include "engine/base/units.h"
#include "engine/diagnosis/verdicts/wording.h"

namespace lockstep {
namespace {

constexpr size_t kMaxDetailedRanks = 4;
constexpr size_t kLastCollectives = 3;
constexpr size_t kMaxFrames = 12;

std::string describe_process(const RankView& rank) {
  const RankStatus& status = rank.status;
  const std::string process = fmt::format("{} is process {}", introduce(rank), status.process_id);
  if (rank.exited()) return process + ", which has ended.";
  std::string state = "alive";
  if (status.asleep_seconds > 0) state = fmt::format("asleep for {:.1f} s", status.asleep_seconds);
  if (status.process == ProcessState::Stopped) state = "stopped by a signal or a debugger";
  return fmt::format("{}, {}. Last heartbeat {:.1f} s ago; {:.1f} s of processor time in the {:.1f} s since it moved.",
                     process, state, status.heartbeat_age_seconds, status.unmoved_cpu_seconds, status.unmoved_seconds);
}

std::vector<std::string> last_collectives(const RankView& rank) {
  const std::vector<Record>& records = rank.status.recorder.records;
  std::vector<std::string> parts;
  for (const Record& record : std::span(records).last(std::min(records.size(), kLastCollectives))) {
    std::string fate = record.entered_ns == 0 ? "not entered" : "not left";
    if (record.left_ns != 0)
      fate = fmt::format("{:.2f} ms", static_cast<double>(record.left_ns - record.entered_ns) / 1e6);
    parts.push_back(fmt::format("{} {} ({})", format_count(record.collective), to_string(record.site), fate));
  }
  return parts;
}

void add_details(std::vector<std::string>& lines, const RankView& rank) {
  const RankStatus& status = rank.status;
  const int number = rank.rank();
  lines.push_back(describe_process(rank));
  if (!status.recorder.records.empty()) {
    lines.push_back(fmt::format("Last collectives of rank {}: {}.", number, fmt::join(last_collectives(rank), "; ")));
  }
  if (rank.on_gpu() && status.memory) {
    const DeviceUsage& usage = *status.memory;
    lines.push_back(fmt::format("{} of {}: {} of {} used{}{}{}", label(rank.plan.device), rank.plan.host,
                                format_bytes(usage.used_bytes), format_bytes(usage.total_bytes),
                                usage.busy_percent ? fmt::format(", {}% busy", *usage.busy_percent) : "",
                                usage.condition.empty() ? "." : "; ", usage.condition));
  }
  for (size_t frame = 0; frame < std::min(status.stack.size(), kMaxFrames); ++frame) {
    lines.push_back(fmt::format("Stack of rank {}: #{} {}", number, frame, status.stack[frame]));
  }
  for (const std::string& line : status.exit ? status.exit->log_tail : status.log_tail) {
    lines.push_back(fmt::format("Log of rank {}: {}", number, line));
  }
}

void add_positions(std::vector<std::string>& lines, const JobView& job) {
  std::map<std::tuple<int64_t, Stance, CollectiveKind, RankPhase>, std::vector<int>> groups;
  for (const RankView& rank : job.ranks()) {
    groups[{rank.place.record.collective, rank.place.stance, rank.place.record.kind, rank.phase()}].push_back(
        rank.rank());
  }
  for (const auto& [position, ranks] : groups) {
    const RankView& first = job[ranks.front()];
    const std::string where = first.launching() ? "" : ", " + describe(first.place, first.phase());
    lines.push_back(fmt::format("{}: {}{}.", name_ranks(ranks), to_string(first.phase()), where));
  }
}

std::span<const int> first_few(const std::vector<int>& ranks) {
  return std::span(ranks).first(std::min(ranks.size(), kMaxDetailedRanks));
}

}  // namespace

void add_evidence(Verdict& verdict, const JobView& job) {
  for (const int rank : first_few(verdict.ranks)) {
    if (job[rank].observation.status) add_details(verdict.evidence, job[rank]);
  }
  const std::vector<int> warned = job.where([](const RankView& rank) { return !rank.status.nccl_error.empty(); });
  for (const int rank : first_few(warned)) {
    verdict.evidence.push_back(fmt::format("NCCL's last error on rank {}: {}", rank, job[rank].status.nccl_error));
  }
  add_positions(verdict.evidence, job);
}

}  // namespace lockstep
