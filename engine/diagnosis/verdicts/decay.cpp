// What a rank found when it checked its own device.

#include "engine/base/units.h"
#include "engine/diagnosis/verdicts/findings.h"
#include "engine/diagnosis/verdicts/wording.h"

namespace lockstep {

std::optional<Verdict> find_decay(const JobView& job) {
  const std::vector<int> failed =
      job.where([](const RankView& rank) { return rank.status.recorder.decay.has_value(); });
  if (failed.empty()) return std::nullopt;
  const RankView& first = job[failed.front()];
  const Decay decay = first.status.recorder.decay.value_or(Decay{});
  Verdict verdict{.kind = VerdictKind::Decayed, .ranks = failed, .site = decay.site};
  verdict.waiting = job.where([](const RankView& rank) { return !rank.status.recorder.decay; });
  verdict.message = decay.tensor.empty()
                        ? fmt::format("{} no longer gives the known answer of its kernels.", introduce(first))
                        : fmt::format("{} no longer holds the weights that it loaded: {} has changed.",
                                      introduce(first), decay.tensor);
  if (decay.first_step > decay.last_step) {
    verdict.message += " It has run no step since that check last passed, so no answer is in doubt.";
  } else {
    verdict.step = decay.last_step;
    verdict.message +=
        fmt::format(" That check last passed {} earlier, so steps {} to {} are in doubt.",
                    describe_duration(decay.seconds), format_count(decay.first_step), format_count(decay.last_step));
  }
  for (const int rank : failed) {
    const Decay own = job[rank].status.recorder.decay.value_or(Decay{});
    if (own.first_step > own.last_step) continue;
    const double seconds = own.seconds + job[rank].status.unmoved_seconds + job[rank].observation.silence_seconds;
    verdict.doubt = Doubt{std::max(seconds, verdict.doubt.value_or(Doubt{}).seconds)};
  }
  verdict.advice = fmt::format(
      "{}A restart loads the weights again. If {} of {} is named again, test its memory and cooling, or leave it out.",
      verdict.doubt ? "'lockstep verify' tells whether a saved answer is right. " : "", label(first.plan.device),
      first.plan.host);
  return verdict;
}

}  // namespace lockstep
