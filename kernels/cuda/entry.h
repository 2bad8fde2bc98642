#pragma once

#include "engine/inference/backend/backend.h"

// All that a CUDA back end exports.

/// Of the toolkit that built it: 12090 for 12.9. It needs no driver.
extern "C" [[gnu::visibility("default")]] int lockstep_cuda_version();

/// The caller, which is of the same build, owns the result.
extern "C" [[gnu::visibility("default")]] lockstep::Backend* lockstep_make_cuda_backend(
    const lockstep::BackendSetup& setup, lockstep::Recorder& recorder);
