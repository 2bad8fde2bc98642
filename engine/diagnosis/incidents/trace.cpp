// The recorders as a Chrome trace. Each rank has a clock of its own, so ranks are aligned by their collectives.

#include <algorithm>
#include <map>

#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/diagnosis/incidents/incident.h"

namespace lockstep {
namespace {

/// A rank's marks, in microseconds of the trace.
struct Track {
  const RankStatus& status;
  uint64_t origin_ns = 0;  ///< Its latest mark; 0 if it has none.
  double shift = 0;

  double at(uint64_t mark_ns) const {
    return static_cast<double>(static_cast<int64_t>(mark_ns - origin_ns)) / 1e3 + shift;
  }
  double still() const { return status.unmoved_seconds * 1e6; }
};

// Ranks leave a collective together. One that shares none with the ranks before it goes by how long ago it moved.
std::vector<Track> align(std::span<const RankStatus> ranks) {
  std::vector<Track> tracks;
  std::map<int64_t, double> ends;
  for (const RankStatus& status : ranks) {
    Track track{status};
    const std::vector<Record>& records = status.recorder.records;
    for (const Record& record : records)
      track.origin_ns = std::max({track.origin_ns, record.entered_ns, record.left_ns});
    const auto shared = std::find_if(records.rbegin(), records.rend(), [&](const Record& record) {
      return record.left_ns != 0 && ends.contains(record.collective);
    });
    track.shift = shared != records.rend() ? ends[shared->collective] - track.at(shared->left_ns) : -track.still();
    for (const Record& record : records) {
      if (record.left_ns != 0) ends.emplace(record.collective, track.at(record.left_ns));
    }
    tracks.push_back(track);
  }

  double earliest = 0;
  for (const Track& track : tracks) {
    earliest = std::min(earliest, track.shift);
    for (const Record& record : track.status.recorder.records) {
      if (record.entered_ns != 0) earliest = std::min(earliest, track.at(record.entered_ns));
    }
  }
  for (Track& track : tracks) track.shift -= earliest;
  return tracks;
}

void add_spans(Json& events, const Track& track, int stage) {
  const std::vector<Record>& records = track.status.recorder.records;
  const auto add = [&](const Record& record, std::string_view note, double begin, double end) {
    events.push_back({{"name", fmt::format("{}{}", to_string(record.site), note)},
                      {"cat", to_string(record.kind)},
                      {"ph", "X"},
                      {"pid", stage},
                      {"tid", track.status.rank},
                      {"ts", begin},
                      {"dur", std::max(0.0, end - begin)},
                      {"args",
                       {{"step", record.step},
                        {"collective", record.collective},
                        {"bytes", record.bytes},
                        {"digest", fmt::format("{:016x}", record.digest)}}}});
  };
  const double now = track.shift + track.still();
  for (const Record& record : records) {
    if (record.entered_ns == 0) {
      if (&record == &records.back()) add(record, " (not entered)", track.shift, now);
    } else if (record.left_ns == 0) {
      add(record, " (not left)", track.at(record.entered_ns), now);
    } else {
      add(record, "", track.at(record.entered_ns), track.at(record.left_ns));
    }
  }
}

Json naming(const char* what, int stage, int rank, const std::string& name) {
  return {{"name", what}, {"ph", "M"}, {"pid", stage}, {"tid", rank}, {"args", {{"name", name}}}};
}

}  // namespace

std::string chrome_trace(const JobPlan& plan, std::span<const RankStatus> ranks,
                         const std::optional<Verdict>& verdict) {
  Json events = Json::array();
  for (int stage = 0; stage < std::ssize(plan.stages); ++stage) {
    events.push_back(naming("process_name", stage, plan.stages[stage].ranks.begin, fmt::format("Stage {}", stage)));
  }
  double end = 0;
  for (const Track& track : align(ranks)) {
    const RankPlan& rank = plan.ranks.at(track.status.rank);
    events.push_back(naming("thread_name", rank.stage, rank.rank, introduce(rank)));
    add_spans(events, track, rank.stage);
    end = std::max(end, track.shift + track.still());
  }
  if (verdict) {
    events.push_back({{"name", to_string(verdict->kind)},
                      {"ph", "i"},
                      {"s", "g"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", end},
                      {"args", {{"message", verdict->message}}}});
  }
  return dump_json({{"traceEvents", events}, {"displayTimeUnit", "ms"}}) + "\n";
}

}  // namespace lockstep
