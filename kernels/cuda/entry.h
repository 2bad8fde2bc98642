#pragma once

#include "engine/backend/backend.h"

/// All that the CUDA library exports. The caller, which is of the same build, owns the result.
extern "C" [[gnu::visibility("default")]] lockstep::Backend* lockstep_make_cuda_backend(
    const lockstep::BackendSetup& setup, lockstep::Recorder& recorder);
