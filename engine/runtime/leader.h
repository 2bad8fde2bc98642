#pragma once

#include <deque>
#include <map>

#include "engine/runtime/generation.h"
#include "engine/runtime/pacer.h"
#include "engine/runtime/scheduler.h"
#include "engine/runtime/speculator.h"
#include "engine/runtime/worker.h"

namespace lockstep {

/// The one rank that decides: it takes requests, plans each step for all ranks, and samples.
class Leader {
 public:
  /// `drafter` may be null.
  Leader(const JobPlan& plan, const Intake& intake, Worker& worker, Recorder& recorder, RankLink& link,
         std::unique_ptr<Drafter> drafter);

  /// Serves until the link closes. Returns false if it had to stop earlier, because a check failed.
  [[nodiscard]] bool serve();

 private:
  /// A step on its way through the pipeline.
  struct Flight {
    ScheduledStep step;
    TraceLevel trace;
    std::string plan;
    size_t stages_told = 0;
  };

  bool has_work() const { return scheduler_.has_work() || !flights_.empty(); }
  void take_commands();
  void start(const Request& request);
  void cancel(RequestId request);
  void fail(RequestFailed failure);
  void finish(SequenceId id);
  void remove(SequenceId id);
  std::vector<SequenceId> sequences_of(RequestId request) const;
  bool advance_pipeline();
  std::optional<Flight> plan_step();
  void add_drafts(ScheduledStep& step);
  bool run(const Flight& flight);
  std::vector<ChosenToken> choose_tokens(const ScheduledStep& step, std::span<const LogitSummary> summaries);
  void continue_sequence(const ScheduledStep& step, int segment, const LogitSummary& summary, ChosenToken chosen);

  const JobPlan& plan_;
  const Intake& intake_;
  Worker& worker_;
  Recorder& recorder_;
  RankLink& link_;
  Scheduler scheduler_;
  Pacer pacer_;
  std::optional<Speculator> speculator_;
  std::optional<Tracing> tracing_;
  std::deque<Flight> flights_;  ///< Oldest first, each at another stage.
  std::map<SequenceId, Generation> generations_;
  SequenceId next_id_ = 0;
};

}  // namespace lockstep
