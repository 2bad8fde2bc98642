#pragma once

#include <filesystem>
#include <vector>

#include "engine/inference/runtime/rank.h"
#include "engine/inference/runtime/speculation/drafter.h"

namespace lockstep::test {

struct ThreadJob {
  std::filesystem::path model;
  int ranks = 1;
  int threads = 1;
  PlanOptions plan;
  bool random_weights = false;
  int offloaded_layers = 0;  ///< On each rank, if it has so many.

  std::filesystem::path adapter;
  std::filesystem::path draft_model;

  /// What the planner and the leader take the devices for: with Cuda, decode steps come in buckets.
  DeviceKind planned_device = DeviceKind::Cpu;

  /// In place of the usual ones.
  std::function<std::unique_ptr<Drafter>()> make_drafter;
  std::function<std::unique_ptr<Backend>(const BackendSetup&, Recorder&)> make_backend;
};

struct Outcome {
  std::vector<SequenceFinished> sequences;  ///< By request and sequence.
  std::vector<RequestFailed> failures;
  std::vector<TokenGenerated> pieces;  ///< As they came.
  std::vector<PromptScored> prompt_scores;
  std::string streamed_text;
  std::vector<size_t> message_sizes;  ///< The number of reports in each.
  std::optional<std::string> inexact;
  int64_t preemptions = 0;
  JobPlan plan;
};

/// Runs the real ranks, each in a thread of this process, until all the requests have ended. On a GPU
/// (LOCKSTEP_TEST_DEVICE) a job has one rank, whatever it asks for, since ranks that share one need a process each.
Outcome run_job(ThreadJob job, const std::vector<LeaderCommand>& commands);

/// All that a user can see of an answer.
void expect_same(const SequenceFinished& got, const SequenceFinished& expected);

}  // namespace lockstep::test
