#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>

#include <cuda_runtime_api.h>

namespace lockstep::cuda {

/// Throws an environment error that says what was being done.
void check(cudaError_t status, std::string_view action);

template <auto kRelease>
struct Releaser {
  template <typename Pointer>
  void operator()(Pointer pointer) const {
    kRelease(pointer);
  }
};

/// Owns a handle of CUDA's or of one of its libraries.
template <typename Pointer, auto kRelease>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Releaser<kRelease>>;

template <typename T = void>
using DeviceMemory = Handle<T*, cudaFree>;

/// Pinned, and at the same address for kernels.
template <typename T = void>
using HostMemory = Handle<T*, cudaFreeHost>;

using Event = Handle<cudaEvent_t, cudaEventDestroy>;
Event create_event(unsigned flags = cudaEventDefault);
Handle<cudaStream_t, cudaStreamDestroy> create_stream();

/// Both are zeroed.
DeviceMemory<> allocate_device_bytes(int64_t bytes);
HostMemory<> allocate_host_bytes(int64_t bytes);

template <typename T>
DeviceMemory<T> allocate_device(int64_t count) {
  return DeviceMemory<T>(static_cast<T*>(allocate_device_bytes(count * int64_t{sizeof(T)}).release()));
}

template <typename T>
HostMemory<T> allocate_host(int64_t count) {
  return HostMemory<T>(static_cast<T*>(allocate_host_bytes(count * int64_t{sizeof(T)}).release()));
}

/// Copies in any direction, beside the rank's stream, and waits.
void copy_and_wait(void* target, const void* source, int64_t bytes);

}  // namespace lockstep::cuda
