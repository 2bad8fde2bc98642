#pragma once

#include <filesystem>
#include <vector>

#include "engine/runtime/rank_messages.h"

namespace lockstep::test {

struct ThreadJob {
  std::filesystem::path model;
  int ranks = 1;
  int threads = 1;
  PlanOptions plan;
  bool random_weights = false;
};

struct Outcome {
  std::vector<SequenceFinished> sequences;  ///< By request and sequence.
  std::vector<RequestFailed> failures;
  std::string streamed_text;
};

/// Runs the real ranks on the CPU, each in a thread of this process, until all the requests have ended.
Outcome run_job(const ThreadJob& job, const std::vector<LeaderCommand>& commands);

}  // namespace lockstep::test
