#pragma once

#include <cstddef>
#include <functional>
#include <unordered_set>

#include "engine/api/device.h"
#include "kernels/cuda/runtime/resources.h"

namespace lockstep::cuda {

/// The shared memory that a thread block can have on every supported card: compute capabilities 8.6, 8.9 and 12.0 have
/// no more.
inline constexpr size_t kPortableSharedBytes = size_t{99} * 1024;

struct LaunchShape {
  dim3 grid;
  int threads = 0;
  size_t shared_bytes = 0;
  bool wants_l1 = false;  ///< Otherwise shared memory gets all the room, so that neighbouring kernels can share an SM.
  bool all_at_once = false;  ///< The blocks wait for each other. Only after other work than a kernel.
};

/// The rank's GPU and its one stream.
///
/// From Hopper on, a kernel may start while the one before it still runs. So every kernel calls
/// wait_for_earlier_kernels() (device_math.cuh) before it touches an activation, or ends; until then it may read
/// weights and the step's description.
class Stream {
 public:
  /// Makes the GPU this thread's current device, and loads the kernels. With LOCKSTEP_CUDA_PORTABLE=1 it is treated as
  /// the least of the supported cards: none of Hopper's features, and 100 KB of shared memory.
  /// LOCKSTEP_CUDA_MULTIPROCESSORS lowers their number.
  explicit Stream(const DeviceInfo& device);

  int device() const { return device_; }
  int multiprocessors() const { return properties_.multiProcessorCount; }
  bool has_warp_groups() const { return properties_.major == 9; }
  size_t shared_bytes_per_multiprocessor() const { return properties_.sharedMemPerMultiprocessor; }
  int l2_bytes() const { return properties_.l2CacheSize; }

  /// Does nothing if the grid is empty.
  template <typename Arguments>
  void launch(void (*kernel)(Arguments), const LaunchShape& shape, Arguments arguments) {
    launch(reinterpret_cast<const void*>(kernel), shape, &arguments);
  }

  /// For any work other than launch(). The next kernel will not start before that work has ended.
  cudaStream_t for_other_work() {
    follows_own_kernel_ = false;
    return stream_.get();
  }

  void synchronize() { check(cudaStreamSynchronize(for_other_work()), "run a kernel"); }

  /// Like synchronize(), for work that depends on peers: calls `meanwhile` now and then, which may throw.
  void wait(const std::function<void()>& meanwhile);

  /// Queues `work` so many times, and returns the shortest that the device took for it.
  double best_seconds(int rounds, const std::function<void()>& work);

 private:
  void launch(const void* kernel, const LaunchShape& shape, void* arguments);

  int device_ = 0;
  cudaDeviceProp properties_{};
  Handle<cudaStream_t, cudaStreamDestroy> stream_;
  std::unordered_set<const void*> configured_;
  bool can_overlap_ = false;
  bool follows_own_kernel_ = false;
};

}  // namespace lockstep::cuda
