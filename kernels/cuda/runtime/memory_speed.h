#pragma once

#include "kernels/cuda/runtime/stream.h"

namespace lockstep::cuda {

/// The figures of DeviceSpeed, in bytes a second. Both borrow some of the free memory.
double measure_copy_speed(Stream& stream);
double measure_host_speed(Stream& stream);

}  // namespace lockstep::cuda
