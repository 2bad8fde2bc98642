#pragma once

#include <cstdint>
#include <string_view>

#include "engine/api/site.h"
#include "engine/base/portable.h"

namespace lockstep {

enum class DrillFault : uint8_t {
  Stall,       ///< Stops for good just before entering the collective. The process stays alive.
  Crash,       ///< Dies there, by SIGKILL.
  Corrupt,     ///< Has the lowest bit flipped in the first element that it received from another rank.
  NaN,         ///< Has a NaN in the first element of its own slice.
  Skip,        ///< Leaves the collective out, marks and all, and goes on.
  Slow,        ///< Waits kDrillDelayMs before entering it, in this step and every later one.
  Miscompute,  ///< Has the first element of its own slice made miscomputed(), in every row, before its checksum is
               ///< taken.
  Decay,       ///< Has a bit flipped in the matrix that feeds the site, before this step and for good.
};

inline constexpr int kDrillDelayMs = 250;

/// Wrong by enough to survive rounding to any type, and by too little to show in the text.
LOCKSTEP_HOST_DEVICE constexpr float miscomputed(float value) { return value * (1 + 1.0F / 32) + 1.0F / 1024; }

/// A fault caused on purpose, in one step. Only `rank` acts on it; diagnosis never sees it.
struct Drill {
  int rank = 0;
  int64_t step = 0;
  Site site;
  DrillFault fault = DrillFault::Stall;

  /// Whether the rank's communicator has something to do in this step.
  bool acts_in(int64_t current) const {
    return fault == DrillFault::Slow ? current >= step : fault != DrillFault::Decay && current == step;
  }
};

/// Reads "rank=1,step=3,site=layer.1.mlp.output,fault=stall". Anything else is bad input.
Drill parse_drill(std::string_view specification);

}  // namespace lockstep
