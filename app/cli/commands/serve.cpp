#include <csignal>

#include "app/cli/commands.h"
#include "app/cli/detached/service_arguments.h"
#include "app/cli/job_session.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/terminal.h"
#include "app/options/job_arguments.h"
#include "engine/serving/api_server.h"

namespace lockstep::cli {
namespace {

class Serve {
 public:
  explicit Serve(const OptionGroup& options) {
    declare_api_options(options, api_);
    use_service_defaults(session_options_.job);
    session_options_.declare(options);
    declare_model_argument(options, session_options_.job);
  }

  void run() {
    api_ = completed(api_.value_or(ApiOptions{}), session_options_.job);
    write_notices_in_background();  // This thread also carries every call's tokens.
    JobSession session(session_options_);
    session.keep_telemetry();
    ApiServer server(session.controller(), *api_);
    try {
      while (true) follow(session, server);
    } catch (const Interrupted&) {
      if (dismiss_interrupt(SIGTERM)) drain(session, server);
      throw;
    }
  }

 private:
  /// Passes on the job's next event, if one comes soon.
  void follow(JobSession& session, ApiServer& server) {
    if (const std::optional<Event> event = session.poll()) {
      server.handle(*event);
      was_ready_ = was_ready_ || std::holds_alternative<JobReady>(*event);
    }
    if (!was_ready_ || announced_ || !has_room_for_result()) return;
    announced_ = true;
    terminal().print_line(session_options_.json ? line_of({{"url", server.url()}})
                                                : fmt::format("Serving {} at {}", api_->model, server.url()));
  }

  void drain(JobSession& session, ApiServer& server) {
    server.drain();
    if (!server.is_draining()) return;
    terminal().note(fmt::format("Open calls have {:g} s to finish (--shutdown-grace). Another signal ends them now.",
                                api_->shutdown_grace_seconds));
    while (server.is_draining()) follow(session, server);
  }

  SessionOptions session_options_;
  std::optional<ApiOptions> api_;
  bool was_ready_ = false;
  bool announced_ = false;
};

}  // namespace

void serve_command(Subcommand& command) { command.run = std::bind_front(&Serve::run, &command.make<Serve>(command)); }

}  // namespace lockstep::cli
