#pragma once

#include <deque>
#include <map>
#include <set>

#include "engine/inference/runtime/logit_reader.h"
#include "engine/inference/runtime/requests/input_thread.h"
#include "engine/inference/runtime/requests/output_thread.h"
#include "engine/inference/runtime/requests/sequence.h"
#include "engine/inference/runtime/scheduling/prefill_budget.h"
#include "engine/inference/runtime/scheduling/scheduler.h"
#include "engine/inference/runtime/speculation/speculator.h"
#include "engine/inference/runtime/worker.h"

namespace lockstep {

/// The one rank that decides: it takes requests, plans each step for all ranks, and samples. Its loop deals in
/// token ids. One thread beside it turns prompts into those, and another turns them into text and messages.
class Leader {
 public:
  /// `drafter` may be null.
  Leader(const JobPlan& plan, const InputProcessor& processor, Worker& worker, Recorder& recorder, RankLink& link,
         std::unique_ptr<Drafter> drafter);

  /// Serves until the link closes. Returns false if it had to stop earlier, because a check failed.
  [[nodiscard]] bool serve();

 private:
  /// A step on its way through the pipeline.
  struct Microbatch {
    ScheduledStep step;
    TraceLevel trace;
  };

  /// A step that has run. Its results are taken while the next one runs.
  struct ReadStep {
    ScheduledStep step;
    std::vector<ChunkResult> results;
  };

  /// A request that is with the input thread.
  struct Arrival {
    Sequence::Clock::time_point time;
    std::vector<int> sequences;
  };

  /// A sequence whose masks were late for its step. It sits out the next steps, so that it holds up no other.
  struct Straggler {
    ScheduledStep::Entry entry;
    ChunkResult result;
    std::optional<ScheduledStep::Entry> draft;  ///< The first of its draft's entries, all of which are given up.
  };

  bool has_work() const { return scheduler_.has_work() || !microbatches_.empty(); }
  void take_commands();
  void take_in(Request request, int64_t& inline_bytes);
  void start(ProcessedInput result, Sequence::Clock::time_point arrival);
  void cancel(RequestId request);
  void fail(RequestFailed failure);
  void finish(SequenceId id);
  void remove(SequenceId id);
  std::set<SequenceId> sequences_of(RequestId request) const;
  bool advance_pipeline();
  std::optional<Microbatch> plan_step();
  std::optional<Microbatch> plan_ahead(const ScheduledStep& running);
  void dispatch(Microbatch microbatch);
  void add_drafts(ScheduledStep& step);
  bool run(Microbatch microbatch);
  std::vector<ChunkResult> read_logits(const ScheduledStep& step, Sequence::Clock::duration step_time);
  void take_results();
  void take_result(const ScheduledStep& step, int chunk, ChunkResult result);
  void continue_sequence(const ScheduledStep::Entry& entry, ChunkResult result);
  void continue_stragglers();

  const JobPlan& plan_;
  const InputProcessor& input_processor_;
  Worker& worker_;
  Recorder& recorder_;
  RankLink& link_;
  KvCacheManager cache_;
  Scheduler scheduler_;
  PrefillBudget prefill_budget_;
  StepPlanCodec codec_;
  LogitReader logit_reader_;
  MaskPools mask_pools_;
  std::optional<Speculator> speculator_;
  std::optional<Tracing> tracing_;
  std::deque<Microbatch> microbatches_;  ///< Oldest first.
  std::optional<ReadStep> read_step_;
  std::map<RequestId, Arrival> arrivals_;
  std::map<RequestId, std::set<SequenceId>> requests_;  ///< Those that have sequences in the scheduler.
  std::map<SequenceId, Sequence> sequences_;
  std::map<SequenceId, Straggler> stragglers_;
  bool awaits_masks_ = false;  ///< No step can start before a straggler goes on.
  SequenceId next_id_ = 0;
  InputThread input_{input_processor_};
  InputThread grammar_input_{
      input_processor_};  ///< A grammar can take seconds to compile, and then delays only others.
  OutputThread output_{input_processor_.tokenizer(), link_};
};

}  // namespace lockstep
