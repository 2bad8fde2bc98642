#include "engine/serving/batch/batch.h"

#include <nlohmann/json.hpp>

#include "app/cli/commands.h"
#include "app/cli/detached/job_choice.h"
#include "app/cli/detached/service_arguments.h"
#include "app/cli/generation_arguments.h"
#include "app/cli/job_session.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/terminal.h"
#include "app/options/job_arguments.h"
#include "engine/base/units.h"
#include "engine/serving/batch_loop.h"

namespace lockstep::cli {
namespace {

using namespace std::chrono_literals;

/// A bar on a screen, and an occasional line in a log.
class ProgressDisplay {
 public:
  void show(const BatchProgress& progress) {
    const auto now = std::chrono::steady_clock::now();
    if (now - drawn_ < 100ms) return;
    drawn_ = now;
    const std::string label = describe(progress);
    const bool is_due = now - logged_ >= 10s && label != logged_label_;
    if (is_due) std::tie(logged_, logged_label_) = std::pair(now, label);
    if (terminal().shows_progress()) {
      terminal().show_progress(label, progress.total() - progress.open, progress.total());
    } else if (is_due) {
      terminal().note(label);
    }
  }

 private:
  std::chrono::steady_clock::time_point drawn_;
  std::chrono::steady_clock::time_point logged_;
  std::string logged_label_;
};

void answer_in_session(BatchRun& batch, const JobChoice& job) {
  JobSession session = job.open();
  ProgressDisplay display;
  std::optional<RequestFailed> nonfinite;
  bool ready = false;
  answer_batch(batch, session.controller(), [&] {
    if (ready) display.show(batch.progress());
    std::optional<Event> event = session.poll();
    if (!event) return event;
    ready = ready || std::holds_alternative<JobReady>(*event);
    const auto* failed = std::get_if<RequestFailed>(&*event);
    if (failed != nullptr && failed->nonfinite_step) nonfinite = *failed;
    return event;
  });
  if (nonfinite) session.raise(*nonfinite);
}

std::string summary_of(const BatchRun& batch, bool json) {
  return json ? line_of(progress_fields(batch.progress())) : describe(batch.progress()) + ".";
}

}  // namespace

void batch_command(Subcommand& command) {
  auto& session_options = command.make<SessionOptions>();
  auto& options = command.make<BatchOptions>();
  declare_batch_options(command, options);
  use_service_defaults(session_options.job);
  session_options.declare(command);
  auto& job = command.make<JobChoice>(command, std::ref(session_options));
  declare_format_options(command, options.generation);
  declare_length_options(command, options.generation);
  declare_sampling_options(command, options.generation);

  command.run = [&] {
    job.resolve();
    options.job = session_options.job;
    BatchRun batch(options, {[](const BatchRecord& record, const std::string& message) {
                               terminal().note(fmt::format("{}: {}", harmless_on_one_line(record.origin()), message));
                             },
                             [](const std::string& text) { terminal().note(text); }});
    try {
      if (!batch.done()) answer_in_session(batch, job);
    } catch (...) {
      terminal().print_last_line(summary_of(batch, session_options.json));
      throw;
    }
    terminal().print_line(summary_of(batch, session_options.json));
    if (const int64_t truncated = batch.progress().truncated; truncated > 0) {
      terminal().note(fmt::format(
          R"({} cut short, as "cut_by" in each result says. For a length limit, raise --max-new-tokens. For a lowered )"
          "context, run this again with more memory.",
          truncated == 1 ? "1 answer is" : format_count(truncated) + " answers are"));
    }
    if (const int64_t failed = batch.progress().failed; failed > 0) {
      throw environment_error("{} failed. The reasons are in {}.", format_count(failed),
                              batch.failure_place().string());
    }
  };
}

}  // namespace lockstep::cli
