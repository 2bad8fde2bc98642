#include "engine/diagnosis/incidents/incident.h"

#include <string_view>

#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "tests/fuzz/target.h"

namespace lockstep::fuzz {
namespace {

/// All that `lockstep explain` does with a file.
const Target kIncidentTarget("incident", [](std::string_view input) {
  static const test::TempFolder kFolder;
  Incident incident = load_incident(kFolder.write("incident.json", input));
  incident.verdict = diagnose_again(incident);
  for (const int rank : incident.verdict.ranks) {
    require(rank >= 0 && rank < std::ssize(incident.plan.ranks), "a verdict names ranks of the job");
  }
  require(report_text(incident).starts_with(to_string(incident.verdict.kind)), "a report starts with the verdict");
  require(Json::accept(chrome_trace(incident.plan, incident.statuses(), incident.verdict)), "a trace is JSON");
});

}  // namespace
}  // namespace lockstep::fuzz
