#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/api/site.h"

namespace lockstep {

enum class VerdictKind : uint8_t { Stalled, Mismatch, Transport, Exited, Unreachable, Diverged, NonFinite, Slow };

/// "stalled", "mismatch", "transport", "exited", "unreachable", "diverged", "nonfinite" or "slow".
std::string_view to_string(VerdictKind kind);

/// Whether a job may get over a verdict of this kind by itself.
bool may_clear(VerdictKind kind);

struct Verdict {
  VerdictKind kind = VerdictKind::Stalled;
  std::vector<int> ranks;    ///< At fault. Empty if no single rank is implicated.
  std::vector<int> waiting;  ///< Held up by them.

  /// Where it happened. Not set for a fault before the first step.
  std::optional<int64_t> step;
  std::optional<int64_t> collective;
  std::optional<Site> site;

  std::string message;                ///< One plain statement: rank, host, device, collective, who waits, how long.
  std::vector<std::string> evidence;  ///< A line each.
  std::string advice;                 ///< What to try.
  bool names_links = false;           ///< A probe has found broken links, and the message has them.
};

}  // namespace lockstep
