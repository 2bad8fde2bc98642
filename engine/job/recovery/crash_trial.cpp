#include "engine/job/recovery/crash_trial.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

// A bug may show on any rank first. But kills of different ranks are hardly one request's doing.
bool is_repetition(const RankCrash& first, const RankCrash& second) {
  return first.killed == second.killed && (!first.killed || first.devices == second.devices);
}

}  // namespace

std::optional<CrashTrial::Conviction> CrashTrial::note_loss(const std::optional<RankCrash>& crash) {
  const RequestId request = std::exchange(on_trial_, std::nullopt).value_or(kCanary);
  canary_sent_ = false;
  if (!crash) return std::nullopt;
  const auto earlier =
      std::ranges::find_if(crashes_, [&](const PastCrash& past) { return is_repetition(past.crash, *crash); });
  if (request == kCanary || earlier == crashes_.end()) {
    crashes_.push_back({*crash});
    return std::nullopt;
  }
  if (std::exchange(earlier->explained, true)) return Conviction{request};
  return Conviction{request, earlier->crash};
}

std::optional<Request> CrashTrial::take_canary() {
  if (std::exchange(canary_sent_, true)) return std::nullopt;
  return Request{kCanary, std::vector<TokenId>{0}, {.max_new_tokens = 1, .temperature = 0}};
}

void CrashTrial::note_progress(RequestId request) {
  if (on_trial_ == request) on_trial_.reset();
}

}  // namespace lockstep
