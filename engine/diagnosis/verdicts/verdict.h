#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/api/site.h"

namespace lockstep {

/// Each has a row in the table of verdict.cpp. Code that acts on a verdict reads that row, and never tests the kind.
enum class VerdictKind : uint8_t {
  Stalled,
  Mismatch,
  Transport,
  Exited,
  Unreachable,
  Diverged,
  NonFinite,
  Decayed,
  Slow
};

/// The answers that were released while a device may have been computing wrongly.
struct Doubt {
  double seconds = 0;  ///< Before the verdict.

  /// The job fills in the rest.
  std::string since;              ///< UTC, as in "2026-03-01T14:07:09Z".
  int64_t answers = 0;            ///< That have ended since then.
  std::vector<uint64_t> digests;  ///< Of their logits. If there are very many, only those of the latest.
};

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
  std::optional<Doubt> doubt;
};

/// What a kind of verdict means for the job, and how it is shown.
struct VerdictMeaning {
  enum class Effect : uint8_t {
    Warns,
    FailsRequest,  ///< The job carries on.
    Stalls,        ///< The job stands still, and has a grace in which to move again.
    Breaks,        ///< These ranks will not move again.
  };

  /// What a restart may have to do without.
  enum class Suspect : uint8_t {
    Device,
    DeviceOrRequest,  ///< Certain work might cause it on any device.
    Link,             ///< The network has its own grace, until a probe finds that the hosts reach each other.
    Host,             ///< The network has its own grace, until the host's agent is known to be gone.
  };

  /// What the ranks at fault brought to the verdict's collective.
  enum class Contribution : uint8_t { None, WrongIfEntered, Wrong };

  std::string_view name;      ///< As in JSON and in messages.
  std::string_view headline;  ///< A format, with {who} and {has}.
  Effect effect;
  Suspect suspect;
  Contribution contribution;
};

const VerdictMeaning& meaning_of(VerdictKind kind);

inline std::string_view to_string(VerdictKind kind) { return meaning_of(kind).name; }

/// "Rank 2 has stalled".
std::string headline(const Verdict& verdict);

/// Whether the job stands still for it.
inline bool halts(const Verdict& verdict) { return meaning_of(verdict.kind).effect >= VerdictMeaning::Effect::Stalls; }

inline bool concerns_one_request(const Verdict& verdict) {
  return meaning_of(verdict.kind).effect == VerdictMeaning::Effect::FailsRequest;
}

/// Whether two verdicts tell of one fault. Its wording changes as the waiting times grow.
inline bool is_same_fault(const Verdict& one, const Verdict& other) {
  return one.kind == other.kind && one.ranks == other.ranks;
}

}  // namespace lockstep
