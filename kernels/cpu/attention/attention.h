#pragma once

#include <vector>

#include "engine/inference/backend/operations.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/thread_pool.h"

namespace lockstep::cpu {

/// Operations::attend: fills the cache, then shares the queries among the threads. Keeps its buffers between calls.
class PagedAttention {
 public:
  PagedAttention(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool), scores_(pool.threads()) {}

  void run(const Batch& batch, MatrixView out, MatrixView qkv, const Attention& attention);

 private:
  /// Some of `queries_`, which read the same keys.
  struct Task {
    Range queries;
    CachedHead head;
  };

  void store_segment(const Segment& segment, MatrixView qkv, const Attention& attention, MatrixView turned, DType type);
  void list_tasks(const Segment& segment, MatrixView out, const Attention& attention, MatrixView turned);

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<float> turned_;  ///< [row][local query head][head size]
  std::vector<Query> queries_;
  std::vector<Task> tasks_;
  std::vector<std::vector<float>> scores_;  ///< For each thread.
};

}  // namespace lockstep::cpu
