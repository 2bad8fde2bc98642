#pragma once

#include <string>

#include <nlohmann/json_fwd.hpp>

#include "engine/api/request.h"
#include "engine/job/events.h"
#include "engine/job/job_options.h"

/// The "lockstep" object that goes with an answer, from which `lockstep verify` makes it again.
namespace lockstep {

/// For a line of `generate --json`: the settings, in the words of a batch's results, and the provenance. The model goes
/// by its digest, so that its copies give equal lines.
nlohmann::ordered_json recipe_fields(const JobOptions& job, const JobPlanned& planned, GenerationOptions generation,
                                     bool chat);

/// As JSON, for the reply to a call, whose request has the options for generation.
std::string job_recipe(const JobPlanned& planned);

}  // namespace lockstep
