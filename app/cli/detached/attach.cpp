#include <unistd.h>

#include "app/cli/commands.h"
#include "app/cli/detached/attached_job.h"
#include "app/cli/detached/job_report.h"
#include "app/cli/generation_arguments.h"
#include "app/cli/job_session.h"
#include "app/cli/prompt_arguments.h"
#include "app/cli/terminal/answer_printer.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/terminal.h"
#include "engine/job/recovery/stall_clock.h"

namespace lockstep::cli {
namespace {

class Attach final : public Subcommand {
 public:
  void declare(const OptionGroup& options) override {
    options.text("[job]", "ID", "The job, or the beginning of its id (default: the only one)", id_);
    search_.declare(options);
    options.flag("--once", "Show the job's state, and do not follow it", once_);
    options.flag("--restart", "Replace the job's ranks, as after a verdict; open requests carry on", restart_);
    declare_json_flag(options, json_);
    prompts_.declare(options.under("Prompts to answer, in place of following the job"));
    declare_length_options(options, generation_);
    declare_sampling_options(options, generation_);
  }

  void run() override {
    std::optional<RequestGroup> requests;
    if (prompts_.size() > 0) requests = RequestGroup{prompts_.requests(generation_)};
    // Where nobody can be asked, the answer would be a refusal, and a script that only looks would fail the job.
    AttachedJob job(search_.find_one(id_), json_, !once_ && ::isatty(STDERR_FILENO) == 1);
    if (restart_) job.restart();
    if (requests) return answer(job, std::move(*requests));
    terminal().print(json_ ? state_json(job.placed(), job.plan(), job.telemetry()) + "\n"
                           : state_text(job.placed(), job.plan(), job.telemetry()));
    for (const LogLine& line : job.recent_logs()) show(line);
    show(job.verdict());
    job.check();
    if (!once_) follow(job);
    if (job.ended()) conclude(job.placed().job);
  }

 private:
  void follow(AttachedJob& job) {
    if (!json_ && !job.ended()) terminal().note("Following the job. Ctrl-C leaves it running.");
    noted_standing_ = job.placed().job.standing;
    for (std::string shown = gist_of(job.placed().job); !job.ended(); job.check()) {
      const std::optional<Event> event = job.next();
      if (event) show(*event);
      const JobSummary& now = job.placed().job;
      if (std::exchange(shown, gist_of(now)) != shown) show_change(job.placed());
    }
    terminal().clear_progress();
  }

  static std::string gist_of(const JobSummary& job) {
    const bool counts = job.batch && job.batch->progress;
    return fmt::format("{}{}", to_string(job.standing), counts ? ": " + describe(*job.batch->progress) : "");
  }

  void show_change(const PlacedJob& placed) {
    if (json_) return terminal().print_line(job_json(placed));
    const JobSummary& job = placed.job;
    if (std::exchange(noted_standing_, job.standing) != job.standing) {
      terminal().note(fmt::format("The job is {}.", gist_of(job)));
    } else if (job.batch && job.batch->progress) {
      const BatchProgress& progress = *job.batch->progress;
      terminal().show_progress(describe(progress), progress.total() - progress.open, progress.total());
    }
  }

  void show(const Event& event) {
    if (const auto* line = std::get_if<LogLine>(&event))
      json_ ? terminal().print_line(log_json(*line)) : show_log(*line);
    show_fault(event);
  }

  void show_fault(const Event& event) {
    if (const auto* restart = std::get_if<JobRestarting>(&event)) {
      terminal().note(restart->reason);
      shown_verdict_.reset();
    }
    const auto* change = std::get_if<VerdictChanged>(&event);
    if (change == nullptr) return;
    const std::optional<Verdict> before = std::exchange(shown_verdict_, change->verdict);
    if (change->verdict && is_news(*change, before)) show_verdict(*change->verdict, change->incident);
  }

  /// A script that waits for a batch gets the exit code of `lockstep batch`.
  static void conclude(const JobSummary& job) {
    if (!job.batch) return;
    if (job.batch->failure) throw Error(job.batch->failure->kind, job.batch->failure->message);
    const BatchProgress progress = job.batch->progress.value_or(BatchProgress{});
    if (progress.failed > 0 || progress.open > 0)
      throw environment_error("The batch has ended: {}.", describe(progress));
  }

  void answer(AttachedJob& job, RequestGroup requests) {
    show_fault(job.verdict());
    job.check();
    if (job.model()) show_ready({*job.model()});
    AnswerPrinter printer(requests.requests.size(), generation_.sequences, json_);
    const DeferredInterrupts deferred;
    job.send(std::move(requests));
    try {
      while (!printer.done()) take_answer(job, printer);
    } catch (...) {
      printer.abandon_all();  // What has finished is not lost with the rest.
      throw;
    }
  }

  void take_answer(AttachedJob& job, AnswerPrinter& printer) {
    const std::optional<Event> event = job.next();
    if (event) show_fault(*event);
    job.check();
    stall_.note(job.verdict());
    if (stall_.has_outlasted_grace(job.placed().job.options)) job.raise_verdict();
    if (job.model() && !job.model()->has_tokenizer) printer.print_ids();
    if (!event) return;
    if (const auto* token = std::get_if<TokenGenerated>(&*event)) printer.add(*token);
    if (const auto* result = std::get_if<SequenceFinished>(&*event)) {
      if (result->reason == FinishReason::Cancelled) throw environment_error("The job has been stopped.");
      printer.add(*result);
    }
    if (const auto* failed = std::get_if<RequestFailed>(&*event)) {
      if (failed->nonfinite_step && job.verdict().verdict) job.raise_verdict();
      throw Error(failed->failure.kind, failed->failure.message);
    }
  }

  std::optional<std::string> id_;
  JobSearch search_;
  bool once_ = false;
  bool restart_ = false;
  bool json_ = false;
  PromptArguments prompts_;
  GenerationOptions generation_;

  std::optional<JobStanding> noted_standing_;
  std::optional<Verdict> shown_verdict_;
  StallClock stall_;
};

}  // namespace

std::unique_ptr<Subcommand> attach_command() { return std::make_unique<Attach>(); }

}  // namespace lockstep::cli
