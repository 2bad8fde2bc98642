#include "engine/diagnosis/verdicts/wording.h"

#include <cctype>
#include <cmath>

#include "engine/base/units.h"

namespace lockstep {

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
  return seconds < 120 ? fmt::format("{:.0f} s", std::floor(seconds))
                       : fmt::format("{:.0f} min", std::floor(seconds / 60));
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

void name_broken_links(Verdict& verdict, const JobView& job) {
  constexpr size_t kLinksInMessage = 2;
  const std::vector<std::string>& links = job.seen().broken_links;
  verdict.names_links = !links.empty();
  for (size_t index = 0; index < links.size(); ++index) {
    if (index < kLinksInMessage) {
      verdict.message += " " + links[index];
    } else {
      verdict.evidence.push_back(links[index]);
    }
  }
}

}  // namespace lockstep
