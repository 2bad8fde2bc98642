#include "app/cli/commands.h"
#include "app/cli/generation_arguments.h"
#include "app/cli/job_session.h"
#include "app/cli/prompt_arguments.h"
#include "app/cli/terminal/answer_printer.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/terminal.h"
#include "engine/base/overloaded.h"
#include "engine/serving/verify/recipe.h"

namespace lockstep::cli {
namespace {

/// NaN, infinity or a second crash fails only its own request, so the others finish before that is raised.
void print_answers(JobSession& session, AnswerPrinter& printer, size_t prompts,
                   const std::function<void(const JobPlanned&)>& planned) {
  bool ready = false;
  std::optional<RequestFailed> lost;
  const auto fail = [&](RequestFailed failed) {
    if (ready && prompts > 1) failed.failure.message.insert(0, fmt::format("Prompt {}: ", failed.request + 1));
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
  const Overloaded handle{[&](const JobPlanned& job) { planned(job); },
                          begin,
                          show_prefill,
                          [&](const PromptScored& scored) { printer.add(scored); },
                          [&](const TokenGenerated& token) { printer.add(token); },
                          [&](const SequenceFinished& result) { printer.add(result); },
                          fail,
                          [](const auto& /*others*/) {}};
  while (!printer.done()) std::visit(handle, session.next());
  if (lost) session.raise(*lost);
}

}  // namespace

void generate_command(Subcommand& command) {
  auto& options = command.make<SessionOptions>();
  auto& generation = command.make<GenerationOptions>();
  auto& prompts = command.make<PromptArguments>();
  auto& scores_prompts = command.make<bool>();
  prompts.declare(command);
  declare_format_options(command, generation);
  command.flag("--prompt-logprobs", "With --json, score each token of the prompt; --max-new-tokens may then be 0",
               scores_prompts);
  options.declare(command);
  declare_length_options(command, generation);
  declare_sampling_options(command, generation);

  command.run = [&] {
    if (scores_prompts && !options.json) throw bad_input("--prompt-logprobs needs --json.");
    if (scores_prompts) generation.prompt_logprobs = 0;
    RequestGroup group{prompts.requests(generation)};
    options.job.identifies_model = options.json;
    JobSession session(options);
    session.send(std::move(group));
    AnswerPrinter printer(prompts.size(), generation.sequences, options.json);
    const auto planned = [&](const JobPlanned& job) {
      printer.set_recipe(recipe_fields(options.job, job, generation, prompts.is_chat()));
    };
    try {
      print_answers(session, printer, prompts.size(), planned);
    } catch (...) {
      printer.abandon_all();  // What has finished is not lost with the rest.
      throw;
    }
    const std::optional<Drill>& drill = options.job.drill;
    if (!drill || session.saw_verdict()) return;
    if (drill->fault == DrillFault::Decay) {
      return terminal().note("The answers ended before the rank's checks came to that weight, which can take 30 s.");
    }
    terminal().note(drill->fault == DrillFault::Miscompute
                        ? "No check within a job can see this drill. 'lockstep audit' with the same options finds it."
                        : "The drill caused no fault. The answers may have ended too early for it.");
  };
}

}  // namespace lockstep::cli
