#pragma once

#include <cstdint>

#include "engine/inference/backend/backend.h"

namespace lockstep {

/// A hash of how this device rounds: of a norm, two GEMMs and an attention on fixed made-up numbers. Ranks whose
/// fingerprints differ cannot promise the bits of another split. Call it before the back end's first real step.
uint64_t numeric_fingerprint(Backend& backend, const WorkLimits& limits);

}  // namespace lockstep
