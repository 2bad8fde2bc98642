#pragma once

#include "engine/api/request.h"
#include "ui/state/fields/fields.h"

namespace lockstep::ui {

/// The key of the system prompt, which has a field of its own.
inline constexpr const char* kSystemPrompt = "system";

std::span<const FieldSpec> sampling_specs();

/// What no model could take is bad input.
GenerationOptions read_sampling(const FieldValues& fields);

}  // namespace lockstep::ui
