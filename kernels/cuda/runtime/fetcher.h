#pragma once

#include <array>

#include "engine/inference/backend/operations.h"
#include "kernels/cuda/runtime/stream.h"

namespace lockstep::cuda {

/// Copies from pinned host memory on a stream of its own, beside the rank's kernels.
class Fetcher {
 public:
  explicit Fetcher(Stream& stream) : stream_(stream) {}

  /// As Operations::fetch and await_fetch.
  void fetch(int slot, void* target, const void* source, int64_t bytes);
  void await(int slot);

 private:
  Stream& stream_;
  Handle<cudaStream_t, cudaStreamDestroy> copies_ = create_stream();
  Event reached_ = create_event(cudaEventDisableTiming);
  std::array<Event, kFetchSlots> arrived_{create_event(cudaEventDisableTiming), create_event(cudaEventDisableTiming)};
};

}  // namespace lockstep::cuda
