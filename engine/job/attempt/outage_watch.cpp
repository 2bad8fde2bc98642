#include "engine/job/attempt/outage_watch.h"

#include <algorithm>

namespace lockstep {
namespace {

/// Linux's TCP_RTO_MAX.
constexpr double kLongestBackoffSeconds = 120;

/// The kernel lets a timer run late by up to an eighth of its length.
constexpr double kTimerSlack = 1.125;

}  // namespace

void OutageWatch::note(const std::optional<Verdict>& verdict, double still_seconds, double now_seconds) {
  suspect_ = verdict ? std::optional(meaning_of(verdict->kind).suspect) : std::nullopt;
  if (suspect_ != VerdictMeaning::Suspect::Link) backoff_seconds_.reset();
  if (!may_be_down()) return;
  const double wait_seconds = kTimerSlack * std::min(still_seconds, kLongestBackoffSeconds);
  last_retry_seconds_ = std::max(last_retry_seconds_, now_seconds + wait_seconds);
}

void OutageWatch::note_links_work(double now_seconds) {
  if (needs_probe()) backoff_seconds_ = std::max(0.0, last_retry_seconds_ - now_seconds);
}

}  // namespace lockstep
