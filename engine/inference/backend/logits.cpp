#include "engine/inference/backend/logits.h"

#include "engine/base/exact_math.h"

namespace lockstep {

LogitSummary merge_parts(std::span<const LogitPart> parts) {
  LogitSummary summary{.best_token = parts.front().best_token, .best_logit = parts.front().maximum};
  for (const LogitPart& part : parts) {
    summary.digest += part.digest;
    summary.finite = summary.finite && part.finite != 0;
    if (part.maximum > summary.best_logit) {
      summary.best_logit = part.maximum;
      summary.best_token = part.best_token;
    }
  }
  if (!summary.finite) return summary;
  double sum = 0;
  for (const LogitPart& part : parts) sum += part.exp_sum * exact::exp(double{part.maximum} - summary.best_logit);
  summary.log_sum_exp = summary.best_logit + exact::log(sum);
  return summary;
}

}  // namespace lockstep
