#pragma once

#include <memory>

#include "engine/inference/backend/backend.h"

/// Tests of arithmetic run on the back end that LOCKSTEP_TEST_DEVICE names: cpu, the default, or cuda.
namespace lockstep::test {

bool on_cpu();
inline DeviceKind test_device() { return on_cpu() ? DeviceKind::Cpu : DeviceKind::Cuda; }

/// A back end of that kind, on the first such device. The CUDA library is looked for in ../lib from the test program.
std::unique_ptr<Backend> make_test_backend(BackendSetup setup, Recorder& recorder);

}  // namespace lockstep::test
