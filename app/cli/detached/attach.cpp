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
#include "engine/serving/verify/recipe.h"

namespace lockstep::cli {
namespace {

class Attach {
 public:
  explicit Attach(const OptionGroup& options) {
    options.text("[job]", "ID", "The job, or the beginning of its id (default: the only one)", id_);
    search_.declare(options);
    options.flag("--once", "Show the job's state, and do not follow it", once_);
    options.flag("--restart", "Replace the job's ranks, as after a verdict; open requests carry on", restart_);
    declare_json_flag(options, json_);
    prompts_.declare(options.under("Prompts to answer, in place of following the job"));
    declare_format_options(options, generation_);
    declare_length_options(options, generation_);
    declare_sampling_options(options, generation_);
  }

  void run() {
    std::optional<RequestGroup> requests;
    if (prompts_.size() > 0) requests = RequestGroup{prompts_.requests(generation_)};
    // Where nobody can be asked, the answer would be a refusal, and a script that only looks would fail the job.
    AttachedJob job(search_.find_one(id_), json_, !once_ && ::isatty(STDERR_FILENO) == 1);
    if (restart_) job.restart();
    if (requests) return answer(job, std::move(*requests));
    terminal().print(json_ ? state_json(job.placed(), job.record()) + "\n" : state_text(job.placed(), job.record()));
    for (const LogLine& line : job.record().logs()) show(line);
    show(job.record().status());
    job.check();
    if (!once_) follow(job);
    if (job.record().ended()) conclude(job.placed().job);
  }

 private:
  void follow(AttachedJob& job) {
    if (!json_ && !job.record().ended()) terminal().note("Following the job. Ctrl-C leaves it running.");
    noted_standing_ = job.placed().job.standing;
    for (std::string shown = gist_of(job.placed().job); !job.record().ended(); job.check()) {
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
    if (const auto* restart = std::get_if<JobRestarting>(&event)) terminal().note(restart->sentence());
    if (const auto* found = std::get_if<RequestVerdict>(&event)) {
      request_verdict_ = *found;
      show_verdict(found->verdict, found->incident);
    }
    const auto* status = std::get_if<JobStatus>(&event);
    if (status != nullptr && has_new_verdict(*status, std::exchange(shown_status_, *status))) {
      show_verdict(status->verdict.value(), status->incident);
    }
  }

  /// A script that waits for a batch gets the exit code of `lockstep batch`.
  static void conclude(const JobSummary& job) {
    if (!job.batch) return;
    if (job.batch->failure) throw Error(*job.batch->failure);
    const BatchProgress progress = job.batch->progress.value_or(BatchProgress{});
    if (progress.failed > 0 || progress.open > 0)
      throw environment_error("The batch has ended: {}.", describe(progress));
  }

  void answer(AttachedJob& job, RequestGroup requests) {
    show_fault(job.record().status());
    job.check();
    if (job.record().ready()) show_ready(*job.record().ready());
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
    if (job.record().status().given_up()) job.raise_verdict();
    if (job.record().ready() && !job.record().ready()->model.has_tokenizer) printer.print_ids();
    if (!event) return;
    if (const auto* token = std::get_if<TokenGenerated>(&*event)) printer.add(*token);
    if (const auto* result = std::get_if<SequenceFinished>(&*event)) {
      if (result->reason == FinishReason::Cancelled) throw job_stopped();
      if (const std::optional<JobPlanned>& planned = job.record().planned()) {
        printer.set_recipe(recipe_fields(job.placed().job.options, *planned, generation_, prompts_.is_chat()));
      }
      printer.add(*result);
    }
    if (const auto* failed = std::get_if<RequestFailed>(&*event)) {
      if (failed->nonfinite_step && request_verdict_) {
        throw JobFault(request_verdict_->verdict, json_, request_verdict_->incident);
      }
      throw Error(failed->failure);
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
  JobStatus shown_status_;
  std::optional<RequestVerdict> request_verdict_;  ///< The latest.
};

}  // namespace

void attach_command(Subcommand& command) {
  command.run = std::bind_front(&Attach::run, &command.make<Attach>(command));
}

}  // namespace lockstep::cli
