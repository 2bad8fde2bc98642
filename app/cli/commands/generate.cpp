#include "app/cli/commands.h"
#include "app/cli/generation_arguments.h"
#include "app/cli/job_session.h"
#include "app/cli/prompt_arguments.h"
#include "app/cli/terminal/answer_printer.h"
#include "app/cli/terminal/terminal.h"
#include "engine/base/overloaded.h"

namespace lockstep::cli {
namespace {

class Generate final : public Subcommand {
 public:
  void declare(const OptionGroup& options) override {
    prompts_.declare(options);
    session_options_.declare(options);
    declare_length_options(options, generation_);
    declare_sampling_options(options, generation_);
  }

  void run() override {
    RequestGroup group{prompts_.requests(generation_)};
    JobSession session(session_options_);
    session.send(std::move(group));
    AnswerPrinter printer(prompts_.size(), generation_.sequences, session_options_.json);
    try {
      follow(session, printer);
    } catch (...) {
      printer.abandon_all();  // What has finished is not lost with the rest.
      throw;
    }
    const std::optional<Drill>& drill = session_options_.job.drill;
    if (!drill || session.saw_verdict()) return;
    terminal().note(drill->fault == DrillFault::Miscompute
                        ? "No check within a job can see this drill. 'lockstep audit' with the same options finds it."
                        : "The drill caused no fault. The answers may have ended too early for it.");
  }

 private:
  /// NaN, infinity or a second crash fails only its own request, so the others finish before that is raised.
  void follow(JobSession& session, AnswerPrinter& printer) const {
    bool ready = false;
    std::optional<RequestFailed> lost;
    const auto fail = [&](RequestFailed failed) {
      if (ready && prompts_.size() > 1)
        failed.failure.message.insert(0, fmt::format("Prompt {}: ", failed.request + 1));
      if (!failed.has_verdict()) session.raise(failed);
      printer.abandon(failed.request);
      lost = failed;
    };
    const auto begin = [&](const JobReady& job) {
      ready = true;
      if (!job.model.has_tokenizer) printer.print_ids();
    };
    const auto show_prefill = [](const PrefillProgress& prefill) {
      terminal().show_progress("reading the prompt", prefill.done_tokens, prefill.total_tokens);
    };
    const Overloaded handle{begin,
                            show_prefill,
                            [&](const TokenGenerated& token) { printer.add(token); },
                            [&](const SequenceFinished& result) { printer.add(result); },
                            fail,
                            [](const auto& /*others*/) {}};
    while (!printer.done()) std::visit(handle, session.next());
    if (lost) session.raise(*lost);
  }

  SessionOptions session_options_;
  GenerationOptions generation_;
  PromptArguments prompts_;
};

}  // namespace

std::unique_ptr<Subcommand> generate_command() { return std::make_unique<Generate>(); }

}  // namespace lockstep::cli
