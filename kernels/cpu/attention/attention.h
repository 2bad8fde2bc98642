#pragma once

#include <vector>

#include "engine/inference/backend/operations.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/thread_pool.h"

namespace lockstep::cpu {

/// Operations::attention: fills the cache, then shares the queries among the threads. Keeps its buffers between calls.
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

  void store_chunk(const SequenceChunk& chunk, MatrixView qkv, const Attention& attention, MatrixView rotated,
                   DType type);
  void list_tasks(const SequenceChunk& chunk, MatrixView out, const Attention& attention, MatrixView rotated);

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<float> rotated_;  ///< [row][local query head][head size]
  std::vector<Query> queries_;
  std::vector<Task> tasks_;
  std::vector<std::vector<float>> scores_;  ///< For each thread.
};

}  // namespace lockstep::cpu
