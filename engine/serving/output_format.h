#pragma once

#include <optional>

#include "engine/serving/parameters.h"

/// The ways in which calls ask for structured output. Whatever is wrong is an ApiError that names the field.
namespace lockstep {

/// Reads the format `name`, which has "type" and "schema" side by side, as in the Responses API and Anthropic's.
OutputFormat read_flat_format(Parameters& owner, const std::string& name);

/// Reads OpenAI's response_format, and vLLM's structured_outputs, guided_json, guided_regex and guided_choice. Nothing
/// if none is given.
std::optional<OutputFormat> read_output_format(Parameters& parameters);

/// A value of structured_outputs that asks for `format`, which must not be plain text.
Json structured_outputs_json(const OutputFormat& format);

}  // namespace lockstep
