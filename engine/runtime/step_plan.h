#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/backend/batch.h"

namespace lockstep {

/// What a step reports for an audit.
enum class TraceLevel : uint8_t { None, Slices, Tiles };

/// The leader's numbered batch. It goes to every rank of every stage and holds all that they need, so followers keep no
/// state that could drift.
struct StepPlan {
  Batch batch;
  TraceLevel trace = TraceLevel::None;
};

std::string encode_step_plan(const Batch& batch, TraceLevel trace);

/// The plan that ends the job.
std::string encode_last_plan();

/// Nothing for the last plan. Throws if the bytes are damaged.
std::optional<StepPlan> decode_step_plan(std::string_view bytes);

}  // namespace lockstep
