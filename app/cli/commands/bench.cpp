#include <algorithm>
#include <utility>

#include "app/cli/commands.h"
#include "app/cli/commands/bench_report.h"
#include "app/cli/generation_arguments.h"
#include "app/cli/job_session.h"
#include "app/cli/terminal/terminal.h"
#include "engine/base/hash.h"
#include "engine/base/units.h"
#include "engine/inference/backend/batch.h"
#include "engine/inference/planner/speed.h"
#include "engine/job/launch/placement.h"

namespace lockstep::cli {
namespace {

class Bench {
 public:
  explicit Bench(const OptionGroup& options) {
    options.number("--batch", "Sequences that run together (default: 1)", figures_.batch, 1);
    options.number("--prompt-tokens", "Random tokens in each prompt (default: 128)", figures_.prompt_tokens, 1);
    options.number("--new-tokens", "Tokens to make for each (default: 256)", figures_.new_tokens, 2);
    options.number("--repeats", "Timed runs after a warm-up; the median counts (default: 3)", repeats_, 1);
    options.flag("--no-recorder", "Leave out a GPU's marks and digests, to see their cost",
                 options_.job.plan.engine.skips_recording);
    options.flag("--no-checks", "Leave out the ranks' checks of their devices, to see their cost",
                 options_.job.plan.engine.skips_checks);
    options_.declare(options);
    declare_format_options(options, generation_);
    declare_sampling_options(options, generation_);
  }

  void run() {
    generation_.max_new_tokens = figures_.new_tokens;
    generation_.ignore_eos = !generation_.needs_grammar();
    generation_.seed = generation_.seed.value_or(0);
    validate(generation_);
    read_hosts(options_.job);
    for (bool measured = false; !measured;) measured = measure();
    terminal().print(options_.json ? bench_json(figures_) + "\n" : bench_table(figures_, repeats_));
  }

 private:
  /// A batch that had to queue or was cut short would measure something else. Raises the defaults that are too small
  /// for it, and says whether there were any.
  bool enlarge(const JobPlan& plan) {
    bool raised = false;
    const auto require = [&](std::optional<int>& option, std::string_view name, int planned, int64_t needed) {
      if (planned >= needed) return;
      if (option || !std::in_range<int>(needed)) {
        throw bad_input("This benchmark needs {} to be at least {}.", name, format_count(needed));
      }
      option = static_cast<int>(needed);
      raised = true;
    };
    PlanOptions& options = options_.job.plan;
    const int64_t length = int64_t{figures_.prompt_tokens} + figures_.new_tokens;
    require(options.context, "--context", plan.context, length);
    require(options.max_sequences, "--max-sequences", plan.max_sequences, figures_.batch);
    require(options.kv_tokens, "--kv-tokens", plan.kv_tokens, figures_.batch * round_up<int64_t>(length, kPageTokens));
    return raised;
  }

  /// Returns false if the job has to be started again, larger.
  bool measure() {
    const auto start = std::chrono::steady_clock::now();
    JobSession session(options_);
    const JobPlan plan = session.await<JobPlanned>().plan;
    if (!plan.misfit && enlarge(plan)) return false;
    if (plan.ranks.size() > 1) session.keep_telemetry();
    session.await<JobReady>();
    figures_.ready_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    figures_.device = plan.ranks[plan.leader()].device.name;
    figures_.draft = plan.engine.draft;

    std::vector<BatchTiming> runs;
    for (int index = 0; index <= repeats_; ++index) {
      terminal().show_progress(index == 0 ? "warming up" : "measuring", index, int64_t{repeats_} + 1);
      if (index == 1) {
        collectives_ = {};
        figures_.decoded_tokens = figures_.drafted_tokens = figures_.accepted_tokens = 0;
      }
      runs.push_back(run_batch(session, plan));
    }
    const BatchTiming typical = median(std::span(runs).subspan(1));
    figures_.start_to_token_seconds = figures_.ready_seconds + runs.front().first_token_seconds;
    figures_.first_token_seconds = typical.first_token_seconds;
    figures_.decode_tokens_per_second = typical.decode_tokens_per_second;
    if (plan.ranks.size() > 1) figures_.collective_fraction = collectives_.fraction();
    session.send(MeasureDevice{});
    note_rooflines(plan, session.await<DeviceSpeed>());
    return true;
  }

  void note_rooflines(const JobPlan& plan, const DeviceSpeed& speed) {
    const int64_t mean_length = figures_.prompt_tokens + figures_.new_tokens / 2;
    figures_.predicted_tokens_per_second =
        estimate_tokens_per_second(plan, {figures_.batch, static_cast<int>(mean_length)});
    figures_.rates_are_measured = plan.is_measured();
    figures_.step_bytes = decode_step_bytes(plan, figures_.batch, mean_length);
    for (const RankPlan& rank : plan.ranks)
      figures_.streamed_bytes = std::max(figures_.streamed_bytes, rank.reads.fetched_bytes);
    figures_.copy_bytes_per_second = speed.copy_bytes_per_second;
    figures_.host_bytes_per_second = speed.host_bytes_per_second;
    const double steps = static_cast<double>(figures_.batch) * figures_.prompt_tokens / plan.step_tokens;
    if (speed.gemm_seconds > 0 && plan.stages.size() == 1 && steps >= 1) {
      figures_.prefill_roofline_seconds = steps * speed.gemm_seconds;
    }
  }

  BatchTiming run_batch(JobSession& session, const JobPlan& plan) {
    RequestGroup group;
    for (int row = 0; row < figures_.batch; ++row, ++next_request_) {
      const uint64_t key = hash_combine(generation_.seed.value_or(0), next_request_);
      std::vector<TokenId> prompt(figures_.prompt_tokens);
      for (size_t at = 0; at < prompt.size(); ++at)
        prompt[at] = static_cast<TokenId>(hash_combine(key, at) % plan.vocabulary);
      // One caller's requests start together.
      group.requests.push_back({.id = next_request_, .prompt = std::move(prompt), .options = generation_, .caller = 1});
    }
    session.send(std::move(group));
    std::vector<SequenceFinished> results;
    while (std::ssize(results) < figures_.batch) {
      Event event = session.next();
      if (auto* result = std::get_if<SequenceFinished>(&event)) results.push_back(std::move(*result));
      if (const auto* failed = std::get_if<RequestFailed>(&event)) session.raise(*failed);
      if (const auto* telemetry = std::get_if<Telemetry>(&event)) {
        const auto leader = std::ranges::find(telemetry->ranks, plan.leader(), &RankStatus::rank);
        if (leader != telemetry->ranks.end() && leader->recorder.phase == RankPhase::Running)
          collectives_.observe(leader->recorder.records);
      }
    }
    if (std::ranges::count(results, FinishReason::Stop, &SequenceFinished::reason) > 0) {
      throw bad_input("An answer has ended before its {} tokens. The schema must ask for more.", figures_.new_tokens);
    }
    for (const SequenceFinished& result : results) {
      figures_.decoded_tokens += std::ssize(result.tokens) - 1;
      figures_.drafted_tokens += result.drafted_tokens;
      figures_.accepted_tokens += result.accepted_tokens;
    }
    return time_batch(results);
  }

  SessionOptions options_;
  GenerationOptions generation_;
  BenchFigures figures_;
  CollectiveClock collectives_;
  int repeats_ = 3;
  RequestId next_request_ = 0;
};

}  // namespace

void bench_command(Subcommand& command) { command.run = std::bind_front(&Bench::run, &command.make<Bench>(command)); }

}  // namespace lockstep::cli
