#include "kernels/cuda/runtime/stream.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <thread>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/os/files.h"
#include "kernels/cuda/runtime/kernel_registry.h"

namespace lockstep::cuda {
namespace {

std::string hex_of(const cudaUUID_t& uuid) {
  std::string text;
  for (const char byte : uuid.bytes) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return text;
}

int count_devices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw environment_error("NVIDIA's driver is too old for this build, which needs one for CUDA {}.",
                            CUDART_VERSION / 1000);
  }
  check(status, "find the GPUs");
  return count;
}

}  // namespace

Stream::Stream(const DeviceInfo& device) {
  std::string wanted = device.uuid;
  std::erase(wanted, '-');
  for (const int count = count_devices();; ++device_) {
    if (device_ == count) throw environment_error("CUDA does not offer {} ({}).", label(device), device.uuid);
    check(cudaGetDeviceProperties(&properties_, device_), "describe the GPU");
    if (wanted.ends_with(hex_of(properties_.uuid))) break;
  }
  if (properties_.major < 8) {
    throw environment_error("{} ({}) has compute capability {}.{}. Lockstep needs 8.0 (Ampere) or later.",
                            label(device), device.name, properties_.major, properties_.minor);
  }
  check(cudaSetDevice(device_), "open the GPU");
  stream_ = create_stream();
  load_all_kernels();

  if (environment_variable("LOCKSTEP_CUDA_PORTABLE") == "1") {
    properties_.major = 8;
    properties_.sharedMemPerBlockOptin = kPortableSharedBytes;
    properties_.sharedMemPerMultiprocessor = kPortableSharedBytes + properties_.reservedSharedMemPerBlock;
  }
  if (const auto text = environment_variable("LOCKSTEP_CUDA_MULTIPROCESSORS")) {
    const int count = parse_digits(*text).value_or(0);
    if (count < 2) throw bad_input("LOCKSTEP_CUDA_MULTIPROCESSORS must be a number from 2 on.");
    properties_.multiProcessorCount = std::min(count, properties_.multiProcessorCount);
  }
  // An older driver cannot record the overlap in a graph.
  constexpr int kFirstDriverWithOverlap = 12030;
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "ask for the driver's version");
  can_overlap_ = properties_.major >= 9 && driver >= kFirstDriverWithOverlap;
}

void Stream::wait(const std::function<void()>& meanwhile) {
  // Spinning notices the end of a decode step soonest. A longer wait can afford to sleep.
  const auto spin_until = std::chrono::steady_clock::now() + std::chrono::milliseconds(50);
  cudaError_t status = cudaSuccess;
  while ((status = cudaStreamQuery(for_other_work())) == cudaErrorNotReady) {
    if (std::chrono::steady_clock::now() < spin_until) {
      std::this_thread::yield();
    } else {
      meanwhile();
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }
  check(status, "run a step");
}

double Stream::best_seconds(int rounds, const std::function<void()>& work) {
  const auto record_event = [this] {
    Event event = create_event();
    check(cudaEventRecord(event.get(), for_other_work()), "record an event");
    return event;
  };
  float best_ms = std::numeric_limits<float>::max();
  for (int round = 0; round < rounds; ++round) {
    const auto start = record_event();
    work();
    const auto end = record_event();
    synchronize();
    float ms = 0;
    check(cudaEventElapsedTime(&ms, start.get(), end.get()), "read a timer");
    best_ms = std::min(best_ms, ms);
  }
  return best_ms / 1e3;
}

void Stream::launch(const void* kernel, const LaunchShape& shape, void* arguments) {
  if (shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0) return;
  if (configured_.insert(kernel).second) {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(properties_.sharedMemPerBlockOptin - attributes.sharedSizeBytes)),
          "configure a kernel");
    if (!shape.wants_l1) {
      check(
          cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
          "configure a kernel");
    }
  }
  cudaLaunchAttribute attribute{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  if (shape.all_at_once) {
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
  }
  const bool overlaps = follows_own_kernel_ && can_overlap_;
  const cudaLaunchConfig_t config{.gridDim = shape.grid,
                                  .blockDim = dim3(shape.threads),
                                  .dynamicSmemBytes = shape.shared_bytes,
                                  .stream = stream_.get(),
                                  .attrs = &attribute,
                                  .numAttrs = overlaps || shape.all_at_once ? 1U : 0U};
  check(cudaLaunchKernelExC(&config, kernel, &arguments), "launch a kernel");
  follows_own_kernel_ = true;
}

}  // namespace lockstep::cuda
