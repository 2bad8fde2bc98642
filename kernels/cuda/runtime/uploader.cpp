#include "kernels/cuda/runtime/uploader.h"

#include <algorithm>

#include "engine/inference/backend/matrix.h"

namespace lockstep::cuda {
namespace {

constexpr int64_t kBufferBytes = int64_t{4} << 20;

void weave(const std::byte* __restrict source, int64_t bytes, std::byte* __restrict target) {
  for (int64_t first = 0; first < bytes; first += kTile) {
    for (int64_t i = 0; i < kTile / 2; ++i) {
      target[first + 2 * i] = source[first + i];
      target[first + 2 * i + 1] = source[first + kTile / 2 + i];
    }
  }
}

}  // namespace

HostMemory<std::byte> Uploader::borrow_buffer() {
  const std::scoped_lock lock(mutex_);
  if (free_buffers_.empty()) return allocate_host<std::byte>(kBufferBytes);
  HostMemory<std::byte> buffer = std::move(free_buffers_.back());
  free_buffers_.pop_back();
  return buffer;
}

void Uploader::upload(void* target, const void* source, int64_t bytes, Order order) {
  check(cudaSetDevice(device_), "open the GPU");
  HostMemory<std::byte> buffer = borrow_buffer();
  for (int64_t done = 0; done < bytes; done += kBufferBytes) {
    const int64_t count = std::min(kBufferBytes, bytes - done);
    const std::byte* part = static_cast<const std::byte*>(source) + done;
    if (order == Order::Woven) {
      weave(part, count, buffer.get());
    } else {
      std::copy_n(part, count, buffer.get());
    }
    copy_and_wait(static_cast<std::byte*>(target) + done, buffer.get(), count);
  }
  const std::scoped_lock lock(mutex_);
  free_buffers_.push_back(std::move(buffer));
}

}  // namespace lockstep::cuda
