#include "kernels/cuda/runtime/fetcher.h"

namespace lockstep::cuda {

void Fetcher::fetch(int slot, void* target, const void* source, int64_t bytes) {
  constexpr std::string_view kAction = "fetch weights from host memory";
  check(cudaEventRecord(reached_.get(), stream_.for_other_work()), kAction);
  check(cudaStreamWaitEvent(copies_.get(), reached_.get()), kAction);
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, copies_.get()), kAction);
  check(cudaEventRecord(arrived_.at(slot).get(), copies_.get()), kAction);
}

void Fetcher::await(int slot) {
  check(cudaStreamWaitEvent(stream_.for_other_work(), arrived_.at(slot).get()), "wait for fetched weights");
}

}  // namespace lockstep::cuda
