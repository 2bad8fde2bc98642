#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/backend/batch.h"

namespace lockstep {

/// A step plan is the leader's numbered batch. It goes to every rank of every stage and holds all that they need, so
/// followers keep no state that could drift.
std::string encode_step_plan(const Batch& batch);

/// The plan that ends the job.
std::string encode_last_plan();

/// Nothing for the last plan. Throws if the bytes are damaged.
std::optional<Batch> decode_step_plan(std::string_view bytes);

}  // namespace lockstep
