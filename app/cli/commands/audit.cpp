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

class Audit final : public Subcommand {
 public:
  void declare(const OptionGroup& options) override {
    prompts_.declare(options);
    session_options_.declare(options);
    declare_length_options(options, generation_);
    declare_sampling_options(options, generation_);
  }

  void run() override {
    const AuditReport report = audit();
    if (report.verdict) {
      show_verdict(*report.verdict, report.incident);
      throw JobFault(*report.verdict, session_options_.json, report.incident);
    }
    const bool agreed = report.outcome == AuditOutcome::Agreed;
    if (session_options_.json) {
      terminal().print_line(line_of({{"ok", agreed}, {"message", report.summary}, {"replays", report.replays}}));
    } else if (agreed) {
      terminal().print_line(report.summary);
    }
    if (!agreed) throw environment_error("{}", report.summary);
    if (session_options_.job.drill) {
      terminal().note(
          "The audit saw no effect of the drill. The answers may have ended before its step, or the rank may "
          "have no columns at its site, or no other rank to be compared with.");
    }
  }

 private:
  /// The session launches nothing here. It shows what the audit passes on, and handles Ctrl-C.
  AuditReport audit() const {
    std::vector<Request> requests = prompts_.requests(generation_);
    Queue<Event> events;
    EventSink to_session;
    JobSession session(session_options_, [&](EventSink sink) {
      to_session = std::move(sink);
      return start_controller(default_node_program(), [&](Event event) { events.push(std::move(event)); });
    });
    const auto attend = [&] {
      while (session.poll({})) {
      }
      return false;
    };
    return run_audit(
        session_options_.job, std::move(requests),
        {session.controller(), events, to_session, [](const std::string& line) { terminal().note(line); }, attend});
  }

  SessionOptions session_options_;
  GenerationOptions generation_;
  PromptArguments prompts_;
};

}  // namespace

std::unique_ptr<Subcommand> audit_command() { return std::make_unique<Audit>(); }

}  // namespace lockstep::cli
