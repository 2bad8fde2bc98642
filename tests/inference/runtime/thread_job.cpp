#include "tests/inference/runtime/thread_job.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <future>
#include <map>

#include <gtest/gtest.h>

#include "engine/base/overloaded.h"
#include "engine/inference/model/weights/adapter.h"
#include "engine/inference/planner/planner.h"
#include "engine/inference/runtime/rank.h"
#include "tests/support/device.h"

namespace lockstep::test {
namespace {

/// Shared by all ranks; only the leader takes commands and reports results.
class SharedLink final : public RankLink {
 public:
  explicit SharedLink(const std::vector<LeaderCommand>& commands) : commands_(commands.begin(), commands.end()) {
    for (const LeaderCommand& command : commands) {
      const auto* request = std::get_if<Request>(&command);
      if (request == nullptr) continue;
      open_[request->id] =
          request->begun.empty() ? request->options.sequences : static_cast<int>(request->begun.size());
    }
  }

  void publish(const std::string& key, const std::string& value) override {
    const std::lock_guard lock(mutex_);
    store_[key] = value;
    published_.notify_all();
  }

  std::string await(const std::string& key) override {
    std::unique_lock lock(mutex_);
    published_.wait(lock, [&] { return store_.contains(key); });
    return store_[key];
  }

  std::optional<LeaderCommand> next_command(std::chrono::milliseconds) override {
    if (commands_.empty()) return std::nullopt;
    std::optional<LeaderCommand> command = std::move(commands_.front());
    commands_.pop_front();
    return command;
  }

  void report_ready(RankReady ready) override {
    const std::lock_guard lock(mutex_);
    if (ready.inexact) outcome.inexact = ready.inexact;
  }

  void report(std::vector<RankReport> reports) override {
    const std::lock_guard lock(mutex_);
    outcome.message_sizes.push_back(reports.size());
    const Overloaded handle{[&](const TokenGenerated& token) {
                              note_prompt(token);
                              outcome.streamed_text += outcome.pieces.emplace_back(token).text;
                            },
                            [&](const PromptScored& scored) { outcome.prompt_scores.push_back(scored); },
                            [&](const SequenceFinished& sequence) {
                              note_prompt(sequence);
                              outcome.sequences.emplace_back(sequence).prompt_tokens = prompts_[sequence.request];
                              if (--open_[sequence.request] == 0) open_.erase(sequence.request);
                            },
                            [&](const RequestFailed& failure) {
                              outcome.failures.push_back(failure);
                              open_.erase(failure.request);
                            },
                            [](const auto&) {}};
    for (const RankReport& report : reports) std::visit(handle, report);
  }

  bool closed() override {
    const std::lock_guard lock(mutex_);
    return open_.empty();
  }

  Outcome outcome;

 private:
  void note_prompt(const auto& report) {
    if (report.prompt_tokens.empty()) return;
    EXPECT_TRUE(prompts_.emplace(report.request, report.prompt_tokens).second) << "a prompt is reported once";
  }

  std::mutex mutex_;
  std::condition_variable published_;
  std::map<std::string, std::string> store_;
  std::deque<LeaderCommand> commands_;
  std::map<RequestId, int> open_;
  std::map<RequestId, std::vector<TokenId>> prompts_;
};

}  // namespace

Outcome run_job(ThreadJob job, const std::vector<LeaderCommand>& commands) {
  if (!job.make_backend) job.make_backend = make_test_backend;
  if (!on_cpu()) {
    job.ranks = 1;
    job.plan.stages = 1;
    job.plan.shard_ratios.clear();
    job.planned_device = DeviceKind::Cuda;
  }
  const std::vector<Placement> placements(job.ranks,
                                          {"localhost", {.kind = job.planned_device, .free_bytes = int64_t{1} << 40}});
  const WeightSource source = job.random_weights ? WeightSource::None : WeightSource::Checkpoint;
  ModelDescription model = describe_model(job.model, source);
  if (!job.adapter.empty()) model.adapted_modules = describe_adapter(job.adapter, config_of(model));
  if (!job.draft_model.empty()) {
    const ModelDescription draft = describe_model(job.draft_model, source);
    model.draft = {draft.config_json, draft.untied_head, draft.quantised_modules};
  }
  JobPlan plan = make_plan(model, placements, job.plan);
  for (RankPlan& rank : plan.ranks)
    rank.offloaded_layers = std::min(job.offloaded_layers, plan.stages[rank.stage].layers.size());

  SharedLink link(commands);
  std::vector<std::future<void>> ranks;
  ranks.reserve(job.ranks);
  for (int rank = 0; rank < job.ranks; ++rank) {
    ranks.push_back(std::async(std::launch::async, [&, rank] {
      Recorder recorder;
      run_rank({.rank = rank,
                .plan = plan,
                .model_folder = job.model,
                .random_weights = job.random_weights,
                .threads = job.threads,
                .access = {.key = "a key"},
                .adapter_folder = job.adapter,
                .draft_folder = job.draft_model},
               {job.make_backend, job.make_drafter}, recorder, link);
      if (rank == plan.leader()) link.outcome.preemptions = recorder.snapshot(0).preemptions;
    }));
  }
  for (std::future<void>& rank : ranks) rank.get();
  std::ranges::sort(link.outcome.sequences, {}, [](const auto& s) { return std::pair(s.request, s.sequence); });
  link.outcome.plan = std::move(plan);
  return std::move(link.outcome);
}

void expect_same(const SequenceFinished& got, const SequenceFinished& expected) {
  EXPECT_EQ(got.logits_digest, expected.logits_digest);
  EXPECT_EQ(got.tokens, expected.tokens);
  EXPECT_EQ(got.logprobs, expected.logprobs);
  EXPECT_EQ(got.text, expected.text);
  EXPECT_EQ(got.reason, expected.reason);
}

}  // namespace lockstep::test
