#pragma once

#include "engine/api/drill.h"
#include "kernels/cuda/comm/exchange.h"

namespace lockstep::cuda {

/// Causes a fault from a kernel. Corrupt changes `element`, NaN its column in the first chunk, and Miscompute its
/// column in every row. Skip sets the fault word. Stall and Crash never end, and first set `reached`, which is in host
/// memory.
void run_drill(Stream& stream, const RecorderView& recorder_view, DrillFault fault, const Slots& slots,
               std::byte* element, int* reached);

}  // namespace lockstep::cuda
