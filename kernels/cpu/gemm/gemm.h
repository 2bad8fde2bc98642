#pragma once

#include <vector>

#include "kernels/cpu/block.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/thread_pool.h"

namespace lockstep::cpu {

/// Operations::linear: lays the input out as float32 or as integers, then shares the outputs among the threads. Keeps
/// its buffers between calls.
class GemmDispatcher {
 public:
  GemmDispatcher(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool), panels_(pool.threads()) {}

  void run(MatrixView out, MatrixView in, const Linear& linear);

 private:
  void run_in_integers(MatrixView out, MatrixView in, const Linear& linear);
  void run_in_tiles(MatrixView out, MatrixView in, const Linear& linear);
  void run_in_panels(MatrixView out, MatrixView in, const Linear& linear);

  const Kernels& kernels_;
  ThreadPool& pool_;
  Block input_;
  std::vector<Block> panels_;  ///< For each thread.
};

}  // namespace lockstep::cpu
