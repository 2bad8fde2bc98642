#pragma once

#include <filesystem>
#include <vector>

#include "engine/runtime/rank.h"

namespace lockstep::test {

struct ThreadJob {
  std::filesystem::path model;
  int ranks = 1;
  int threads = 1;
  PlanOptions plan;
  bool random_weights = false;

  /// In place of the CPU back end.
  std::function<std::unique_ptr<Backend>(const BackendSetup&, Recorder&)> make_backend;
};

struct Outcome {
  std::vector<SequenceFinished> sequences;  ///< By request and sequence.
  std::vector<RequestFailed> failures;
  std::string streamed_text;
  std::optional<std::string> inexact;
  int64_t preemptions = 0;
};

/// Runs the real ranks on the CPU, each in a thread of this process, until all the requests have ended.
Outcome run_job(const ThreadJob& job, const std::vector<LeaderCommand>& commands);

}  // namespace lockstep::test
