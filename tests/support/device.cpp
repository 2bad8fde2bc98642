#include "tests/support/device.h"

#include <filesystem>

#include "engine/base/error.h"
#include "engine/os/files.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/loader.h"

namespace lockstep::test {

bool on_cpu() {
  const std::string device = environment_variable("LOCKSTEP_TEST_DEVICE").value_or("cpu");
  if (device != "cpu" && device != "cuda") throw bad_input("LOCKSTEP_TEST_DEVICE is cpu or cuda, not '{}'.", device);
  return device == "cpu";
}

std::unique_ptr<Backend> make_test_backend(BackendSetup setup, Recorder& recorder) {
  if (on_cpu()) return cpu::make_backend(setup, recorder);
  static const std::vector<DeviceInfo> kDevices = cuda::make_monitor()->devices();
  if (kDevices.empty()) throw environment_error("LOCKSTEP_TEST_DEVICE is cuda, and this host has no GPU.");
  setup.device = kDevices.front();
  const std::filesystem::path build = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
  return cuda::make_backend(build / "lib", setup, recorder);
}

}  // namespace lockstep::test
