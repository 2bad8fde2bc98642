#include "engine/job/daemon/job_summary.h"

#include <array>

namespace lockstep {

std::string_view to_string(JobStanding standing) {
  constexpr std::array kNames{"launching", "asking",   "ready",  "stalled",      "failed", "restarting",
                              "stopping",  "finished", "silent", "incompatible", "lost"};
  return kNames.at(static_cast<size_t>(standing));
}

}  // namespace lockstep
