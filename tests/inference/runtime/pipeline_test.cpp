// The real planner and scheduler, on devices and links that are only modelled.

#include <deque>
#include <random>

#include <gmock/gmock.h>

#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/planner/speed.h"
#include "engine/inference/runtime/scheduling/scheduler.h"
#include "tests/inference/planner/gpu_plans.h"
#include "tests/support/model_shapes.h"

namespace lockstep::test {
namespace {

/// When each stage and each link works on each step. As with Links, either end of a link has two buffers.
class ModelledPipeline {
 public:
  explicit ModelledPipeline(const JobPlan& plan) : plan_(plan), stages_(plan.stages.size()) {}

  /// Returns when the step, planned at `now`, will have passed the last stage.
  double add(const ScheduledStep& step, double now) {
    StepLoad load{static_cast<double>(step.batch.logit_rows())};
    load.prompt_rows = step.batch.rows() - load.decodes;
    for (const ScheduledStep::Entry& entry : step.entries) load.context += entry.computed_tokens;
    load.context /= static_cast<int>(load.decodes);
    const int last = static_cast<int>(stages_.size()) - 1;
    double arrival = now + time_stage(plan_, last, load).latency_seconds;
    for (int index = 0; index <= last; ++index) {
      Stage& stage = stages_[index];
      const StageTime time = time_stage(plan_, index, load);
      const double computed = std::max(arrival, stage.done[1]) + time.busy_seconds();
      stage.busy_seconds += time.busy_seconds();
      stage.done = {stage.done[1], std::max(computed, stage.sent[0])};
      if (index == last) break;
      const double start = std::max({stage.done[1], stage.sent[1], stages_[index + 1].done[0]});
      stage.sent = {stage.sent[1], start + time.sending_seconds};
      arrival = stage.sent[1] + time.latency_seconds;
    }
    return stages_.back().done[1];
  }

  /// Busy times count from now on.
  void forget_past() {
    for (Stage& stage : stages_) stage.busy_seconds = 0;
    start_ = stages_.back().done[1];
  }

  double seconds() const { return stages_.back().done[1] - start_; }
  double least_busy_share() const {
    return std::ranges::min(stages_, {}, &Stage::busy_seconds).busy_seconds / seconds();
  }

 private:
  struct Stage {
    std::array<double, 2> done{};  ///< Of its last two steps.
    std::array<double, 2> sent{};
    double busy_seconds = 0;
  };

  const JobPlan& plan_;
  std::vector<Stage> stages_;
  double start_ = 0;
};

struct BatchOutcome {
  double seconds = 0;
  double least_busy_share = 0;
  double tokens_per_second = 0;
};

/// Goes as the leader's loop does. A request has `prompt` tokens and makes `answer`. Of several requests, each has
/// those give or take half, and only the time from the first quarter of the answers to the third counts, as in a job
/// without end.
BatchOutcome run_batch(const char* model, const JobPlan& plan, int requests, int prompt, int answer) {
  const ModelConfig config = parse_model_config(model);
  KvCacheManager cache(layout_of(config, plan, plan.leader()).cache_shape());
  Scheduler scheduler({plan.max_sequences, plan.step_tokens, static_cast<int>(plan.stages.size()), true, fill_of(plan)},
                      cache);
  std::mt19937 random(1);
  const auto about = [&](int tokens) {
    return requests == 1 ? tokens : tokens / 2 + static_cast<int>(random() % tokens);
  };
  std::vector<int> wanted;
  for (int id = 0; id < requests; ++id) {
    scheduler.add({id, {.prompt = std::make_shared<std::vector<TokenId>>(about(prompt), id)}, 1, /*paced=*/false});
    wanted.push_back(about(answer));
  }

  ModelledPipeline pipeline(plan);
  std::deque<std::pair<ScheduledStep, double>> under_way;
  double now = 0;
  double tokens = 0;
  for (int answers = 0; 4 * answers < 3 * requests; under_way.pop_front()) {
    while (std::ssize(under_way) < scheduler.depth()) {
      std::optional<ScheduledStep> step = scheduler.next_step(plan.step_tokens);
      if (!step) break;
      const double end = pipeline.add(*step, now);
      under_way.emplace_back(std::move(*step), end);
    }
    now = under_way.at(0).second;
    for (const ScheduledStep::Entry& entry : under_way.front().first.entries) {
      scheduler.confirm(entry);
      if (!entry.needs_token) continue;
      ++tokens;
      if (--wanted[entry.sequence] > 0) {
        scheduler.append(entry.sequence, 1);
        continue;
      }
      scheduler.remove(entry.sequence);
      if (++answers != requests / 4) continue;
      pipeline.forget_past();
      tokens = 0;
    }
  }
  return {pipeline.seconds(), pipeline.least_busy_share(), tokens / pipeline.seconds()};
}

struct ModelledCluster {
  std::string name;
  std::vector<int> gpus_of_hosts;
  LinkRates network;
  int requests;

  friend std::ostream& operator<<(std::ostream& out, const ModelledCluster& cluster) { return out << cluster.name; }
};

class Pipelines : public testing::TestWithParam<ModelledCluster> {
 protected:
  BatchOutcome run(int prompt, int answer) const {
    const BatchOutcome outcome = run_batch(kLlama70B, plan, GetParam().requests, prompt, answer);
    fmt::print("{}, {} in and {} out: {} stages, the idlest {:.1f}% busy; {:.0f} tokens/s\n", GetParam().name, prompt,
               answer, plan.stages.size(), 100 * outcome.least_busy_share, outcome.tokens_per_second);
    return outcome;
  }

  const JobPlan plan = make_plan({kLlama70B}, measured_cards(GetParam().gpus_of_hosts, GetParam().network),
                                 {.tune_for = Tuning::Throughput});
};

INSTANTIATE_TEST_SUITE_P(Modelled, Pipelines,
                         testing::Values(ModelledCluster{"6 + 4 on 1 Gb/s", {6, 4}, kGigabit, 2000},
                                         ModelledCluster{"6 + 4 on 10 Gb/s", {6, 4}, kTenGigabit, 2000},
                                         ModelledCluster{"20 x 2 on 10 Gb/s", std::vector(20, 2), kTenGigabit, 8000},
                                         ModelledCluster{"20 x 1 on 10 Gb/s", std::vector(20, 1), kTenGigabit, 4000}));

TEST_P(Pipelines, KeepEveryStageBusyInTheServingJob) { EXPECT_GT(run(1000, 200).least_busy_share, 0.85); }

TEST_P(Pipelines, GoAsFastAsThePlanSaysOfItsTypicalBatch) {
  EXPECT_NEAR(plan.estimated_batch_tokens_per_second / run(768, 256).tokens_per_second, 1, 0.1);
}

TEST(Pipeline, PassesTheChunksOfALonePromptThroughItsStagesAtOnce) {
  const JobPlan plan = make_plan({kLlama70B}, measured_cards(std::vector(8, 1), kTenGigabit), {});
  double in_one_step = 0;
  for (int stage = 0; stage < 8; ++stage) in_one_step += time_stage(plan, stage, {1, 1999}).busy_seconds();
  EXPECT_LT(run_batch(kLlama70B, plan, 1, 2000, 1).seconds, in_one_step / 3);
}

}  // namespace
}  // namespace lockstep::test
