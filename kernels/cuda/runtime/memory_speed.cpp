#include "kernels/cuda/runtime/memory_speed.h"

#include <algorithm>

#include "kernels/cuda/rows.h"

namespace lockstep::cuda {
namespace {

constexpr int kCopyRounds = 10;

int64_t borrowed_bytes(size_t wanted) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &total_bytes), "read the free memory");
  return static_cast<int64_t>(std::min(wanted, free_bytes / 3));
}

double bytes_per_second(Stream& stream, const void* source, int64_t bytes) {
  const DeviceMemory<> target = allocate_device_bytes(bytes);
  return static_cast<double>(bytes) / stream.best_seconds(kCopyRounds, [&] {
    check(cudaMemcpyAsync(target.get(), source, bytes, cudaMemcpyDefault, stream.for_other_work()), "copy memory");
  });
}

}  // namespace

double measure_copy_speed(Stream& stream) {
  constexpr int kRowWords = 1 << 16;
  const auto rows = static_cast<int>(borrowed_bytes(size_t{2} << 30) / kRowWords / size_of(DType::Float32));
  const RandomMatrix source(stream, DType::Float32, rows, kRowWords);
  return 2 * bytes_per_second(stream, source.view.data, rows * source.view.stride_bytes());
}

double measure_host_speed(Stream& stream) {
  const int64_t bytes = borrowed_bytes(size_t{256} << 20);
  return bytes_per_second(stream, allocate_host_bytes(bytes).get(), bytes);
}

}  // namespace lockstep::cuda
