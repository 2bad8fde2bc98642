#include "kernels/cuda/comm/drill.h"
#include "kernels/cuda/primitives/device_math.cuh"

namespace lockstep::cuda {
namespace {

constexpr unsigned kNsPerMs = 1000000;

struct Arguments {
  RecorderView recorder_view;
  DrillFault fault;
  Slots slots;
  std::byte* element;
  volatile int* reached;
};

__global__ void drill_kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  const auto element_of = [&](int row) {
    return MatrixView{args.element + row * args.slots.row_bytes, args.slots.type};
  };
  if (args.fault == DrillFault::Corrupt) {
    *reinterpret_cast<uint8_t*>(args.element) ^= 1;
  } else if (args.fault == DrillFault::NaN) {
    const int rows = args.slots.of_logits ? 1 : args.recorder_view.step.header->first_chunk_rows;
    for (int row = 0; row < rows; ++row) store(element_of(row), 0, 0, NAN);
  } else if (args.fault == DrillFault::Miscompute) {
    for (int row = 0; row < args.slots.rows; ++row)
      store(element_of(row), 0, 0, miscomputed(load(element_of(row), 0, 0)));
  } else if (args.fault == DrillFault::Skip) {
    *args.recorder_view.faulted = 1;
  } else if (args.fault == DrillFault::Slow) {
    const uint64_t end = device_time_ns() + uint64_t{kDrillDelayMs} * kNsPerMs;
    while (device_time_ns() < end) __nanosleep(kNsPerMs);
  } else {
    *args.reached = 1;
    __threadfence_system();
    while (*args.reached != 0) __nanosleep(kNsPerMs);
  }
}

}  // namespace

void run_drill(Stream& stream, const RecorderView& recorder_view, DrillFault fault, const Slots& slots,
               std::byte* element, int* reached) {
  stream.launch(drill_kernel, {dim3(1), 1}, {recorder_view, fault, slots, element, reached});
}

}  // namespace lockstep::cuda
