#include "app/cli/commands.h"
#include "app/cli/detached/service_arguments.h"
#include "app/cli/job_session.h"
#include "app/cli/json_format.h"
#include "app/cli/terminal.h"
#include "engine/serving/api_server.h"

namespace lockstep::cli {
namespace {

class Serve final : public Subcommand {
 public:
  void declare(const OptionGroup& options) override {
    declare_api_options(options, api_);
    session_options_.declare(options);
  }

  void run() override {
    api_ = completed(api_.value_or(ApiOptions{}), session_options_.job);
    JobSession session(session_options_);
    session.keep_telemetry();
    ApiServer server(session.controller(), *api_);
    try {
      follow(session, server);
    } catch (const JobFault& fault) {
      if (!announced_) throw;
      server.fail(fault.verdict);
      session.stop();
      terminal().note("The job has been stopped. Calls and /health get the verdict until this server is stopped too.");
      await_interrupt();
      throw;
    }
  }

 private:
  [[noreturn]] void follow(JobSession& session, ApiServer& server) {
    while (true) {
      const Event event = session.next();
      server.handle(event);
      if (announced_ || !std::holds_alternative<JobReady>(event)) continue;
      announced_ = true;
      terminal().print_line(session_options_.json ? url_json(server.url())
                                                  : fmt::format("Serving {} at {}", api_->model, server.url()));
    }
  }

  SessionOptions session_options_;
  std::optional<ApiOptions> api_;
  bool announced_ = false;
};

}  // namespace

std::unique_ptr<Subcommand> serve_command() { return std::make_unique<Serve>(); }

}  // namespace lockstep::cli
