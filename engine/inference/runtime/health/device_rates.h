#pragma once

#include "engine/api/rates.h"
#include "engine/inference/backend/backend.h"

namespace lockstep {

/// What measure_rates() needs of a back end.
WorkLimits limits_for_measuring();

/// Times GEMMs on made-up weights that no cache holds. It takes under a second, and at most `free_bytes` of the back
/// end's memory unless that is below 64 MiB.
DeviceRates measure_rates(Backend& backend, int64_t free_bytes);

}  // namespace lockstep
