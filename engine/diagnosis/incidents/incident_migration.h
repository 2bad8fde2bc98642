#pragma once

#include "engine/base/json.h"

namespace lockstep {

/// Rewrites the content of an incident file of version 1 as version 2. What is damaged stays so, for the reader to
/// refuse.
void migrate_incident_from_version_1(Json& incident);

}  // namespace lockstep
