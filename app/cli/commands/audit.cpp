#include "engine/diagnosis/audit/audit.h"

#include <nlohmann/json.hpp>

#include "app/cli/commands.h"
#include "app/cli/generation_arguments.h"
#include "app/cli/job_session.h"
#include "app/cli/prompt_arguments.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/terminal.h"

namespace lockstep::cli {
namespace {

/// The session launches nothing here. It shows what the audit passes on, and handles Ctrl-C.
AuditReport audit_at_terminal(const SessionOptions& options, std::vector<Request> requests) {
  Queue<Event> events;
  EventSink to_session;
  JobSession session(options, [&](EventSink sink) {
    to_session = std::move(sink);
    return start_controller(default_node_program(), [&](Event event) { events.push(std::move(event)); });
  });
  const auto attend = [&] {
    while (session.poll({})) {
    }
    return false;
  };
  return run_audit(
      options.job, std::move(requests),
      {session.controller(), events, to_session, [](const std::string& line) { terminal().note(line); }, attend});
}

}  // namespace

void audit_command(Subcommand& command) {
  auto& options = command.make<SessionOptions>();
  auto& generation = command.make<GenerationOptions>();
  auto& prompts = command.make<PromptArguments>();
  prompts.declare(command);
  options.declare(command);
  declare_length_options(command, generation);
  declare_sampling_options(command, generation);

  command.run = [&] {
    const AuditReport report = audit_at_terminal(options, prompts.requests(generation));
    if (report.verdict) {
      show_verdict(*report.verdict, report.incident);
      throw JobFault(*report.verdict, options.json, report.incident);
    }
    const bool agreed = report.outcome == AuditOutcome::Agreed;
    if (options.json) {
      terminal().print_line(line_of({{"ok", agreed}, {"message", report.summary}, {"replays", report.replays}}));
    } else if (agreed) {
      terminal().print_line(report.summary);
    }
    if (!agreed) throw environment_error("{}", report.summary);
    if (options.job.drill) {
      terminal().note(
          "The audit saw no effect of the drill. The answers may have ended before its step, or the rank may "
          "have no columns at its site, or no other rank to be compared with.");
    }
  };
}

}  // namespace lockstep::cli
