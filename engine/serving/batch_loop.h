#pragma once

#include <functional>
#include <optional>
#include <stop_token>

#include "engine/serving/batch/batch.h"

namespace lockstep {

/// Refuses a model that cannot take text or, for a `chat`, a conversation.
void require_text(const RankReady& model, bool chat);

/// Answers a batch with a job, until the batch is done, the job ends or `stop` is requested. However it returns, the
/// requests that are still open are cancelled, and the results published. `next_event` waits a moment for the job's
/// next event; the batch needs them from JobPlanned on.
void answer_batch(BatchRun& batch, Controller& controller, const std::function<std::optional<Event>()>& next_event,
                  const std::stop_token& stop = {});

}  // namespace lockstep
