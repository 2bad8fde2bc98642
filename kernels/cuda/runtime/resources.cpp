#include "kernels/cuda/runtime/resources.h"

#include <algorithm>
#include <cstring>

#include "engine/base/error.h"
#include "engine/base/units.h"

namespace lockstep::cuda {

void check(cudaError_t status, std::string_view action) {
  if (status != cudaSuccess) throw environment_error("CUDA failed to {}: {}.", action, cudaGetErrorString(status));
}

Event create_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return Event(event);
}

Handle<cudaStream_t, cudaStreamDestroy> create_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Handle<cudaStream_t, cudaStreamDestroy>(stream);
}

DeviceMemory<> allocate_device_bytes(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 1);  // so that empty slices have an address too
  void* address = nullptr;
  const cudaError_t status = cudaMalloc(&address, bytes);
  if (status == cudaErrorMemoryAllocation) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    cudaMemGetInfo(&free_bytes, &total_bytes);
    throw environment_error(
        "The GPU is out of memory: {} were needed and {} are free. Another process may have taken some since the plan "
        "was made.",
        format_bytes(bytes), format_bytes(static_cast<int64_t>(free_bytes)));
  }
  check(status, "allocate memory");
  DeviceMemory<> memory(address);
  check(cudaMemsetAsync(address, 0, bytes, cudaStreamPerThread), "clear memory");
  check(cudaStreamSynchronize(cudaStreamPerThread), "clear memory");
  return memory;
}

HostMemory<> allocate_host_bytes(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 1);
  void* address = nullptr;
  check(cudaHostAlloc(&address, bytes, cudaHostAllocMapped), fmt::format("pin {} of host memory", format_bytes(bytes)));
  std::memset(address, 0, bytes);
  return HostMemory<>(address);
}

void copy_and_wait(void* target, const void* source, int64_t bytes) {
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, cudaStreamPerThread), "copy memory");
  check(cudaStreamSynchronize(cudaStreamPerThread), "copy memory");
}

}  // namespace lockstep::cuda
