#include <nlohmann/json.hpp>

#include "app/cli/commands.h"
#include "app/cli/job_session.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/terminal.h"
#include "engine/base/overloaded.h"
#include "engine/base/units.h"
#include "engine/serving/verify/verification.h"

namespace lockstep::cli {
namespace {

void replay_in_session(Verification& verification, const SessionOptions& options) {
  JobSession session(options);
  const int64_t total = std::ssize(verification.answers());
  for (bool ready = false; !verification.done();) {
    Event event = session.next();
    verification.handle(event);
    if (auto* failed = std::get_if<RequestFailed>(&event)) {
      failed->failure.message.insert(0, verification.answers().at(failed->request).origin() + ": ");
      session.raise(*failed);
    }
    ready = ready || std::holds_alternative<JobReady>(event);
    if (!ready || holds_any_of<TokenGenerated, PromptScored>(event)) continue;
    verification.advance(session.controller());
    const auto agreed = static_cast<int64_t>(verification.agreed());
    terminal().show_progress(fmt::format("{} of {} agree", format_count(agreed), format_count(total)), agreed, total);
  }
}

nlohmann::ordered_json difference_fields(const Verification& verification) {
  const std::optional<AnswerDifference>& difference = verification.difference();
  if (!difference) return nullptr;
  const RecordedAnswer& answer = verification.answers().at(verification.agreed());
  return {{"file", answer.file.filename().string()},
          {"place", or_null(answer.place.empty() ? std::nullopt : std::optional(answer.place))},
          {"id", or_null(answer.id)},
          {"sequence", or_null(difference->sequence)},
          {"token", or_null(difference->token)},
          {"message", difference->message}};
}

void report_verification(const Verification& verification, int64_t skipped, bool json) {
  const std::vector<RecordedAnswer>& answers = verification.answers();
  const std::optional<AnswerDifference>& difference = verification.difference();
  const RecordedAnswer& telling = answers.at(difference ? verification.agreed() : 0);
  const std::vector<std::string> changes = verification.changes_since(telling);
  for (const std::string& change : changes) terminal().note(change);
  if (json) {
    terminal().print_line(line_of({{"answers", answers.size()},
                                   {"agreed", verification.agreed()},
                                   {"skipped", skipped},
                                   {"ok", !difference},
                                   {"difference", difference_fields(verification)},
                                   {"changes", changes}}));
  } else if (!difference) {
    terminal().print_line(
        fmt::format("{} bit for bit.{}",
                    answers.size() == 1 ? "The answer agrees"
                                        : fmt::format("All {} answers agree", format_count(std::ssize(answers))),
                    skipped > 0 ? fmt::format(" Lines without an answer: {}.", format_count(skipped)) : ""));
  }
  if (!difference) return;
  const bool has_several = difference->sequence && (telling.sequences.size() > 1 || telling.first_sequence > 0);
  throw Error(ErrorKind::Fault, fmt::format("{} differs{}. {}", telling.origin(),
                                            has_several ? fmt::format(" in sequence {}", *difference->sequence) : "",
                                            difference->message));
}

}  // namespace

void verify_command(Subcommand& command) {
  auto& options = command.make<SessionOptions>();
  auto& path = command.make<std::filesystem::path>();
  auto& trusts_prompt_tokens = command.make<bool>();
  command.text("file", "PATH", "A batch's output, lines of generate --json, or saved calls", path);
  command.flag("--recorded-prompts", "Replay a chat's recorded tokens, for a template that holds the date",
               trusts_prompt_tokens);
  options.job.identifies_model = true;
  options.job.plan.tune_for = Tuning::Throughput;
  options.declare(command);

  command.run = [&] {
    RecordedAnswers recorded = read_recorded_answers(path);
    adopt_recorded_options(options.job, recorded);
    Verification verification(std::move(recorded.answers), trusts_prompt_tokens);
    replay_in_session(verification, options);
    report_verification(verification, recorded.skipped, options.json);
  };
}

}  // namespace lockstep::cli
