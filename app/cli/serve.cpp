#include "app/cli/job_session.h"
#include "app/cli/json_format.h"
#include "app/cli/subcommand.h"
#include "app/cli/terminal.h"
#include "engine/base/files.h"
#include "engine/base/units.h"
#include "engine/serving/api_server.h"

namespace lockstep::cli {
namespace {

class Serve final : public Subcommand {
 public:
  void declare(const OptionGroup& options) override {
    options.text("--host", "ADDRESS", "Where to listen (default: 127.0.0.1); any but loopback needs a key", api_.host);
    options.number<int>("--port", "0 picks a free one (default: 8000)", api_.port);
    options.text("--api-key", "KEY", "What clients must present; LOCKSTEP_API_KEY keeps it out of ps", api_.key);
    options.text("--served-model-name", "NAME", "The model's name for clients (default: as in --model)", api_.model);
    options.number<int>("--max-queue", "Open sequences, beyond which calls get 429 (default: 512)", api_.max_queue);
    options.value("--max-body", "SIZE", "A request's body, beyond which it gets 413 (default: 4MiB)",
                  [this](const std::string& size) { api_.max_body_bytes = parse_bytes(size); });
    session_options_.declare(options);
  }

  void run() override {
    if (api_.model.empty()) api_.model = session_options_.job.model;
    if (!api_.key) api_.key = environment_variable("LOCKSTEP_API_KEY");
    validate(api_);
    session_options_.wants_telemetry = true;
    JobSession session(session_options_);
    ApiServer server(session.controller(), api_);
    try {
      follow(session, server);
    } catch (const JobFault& fault) {
      if (!announced_) throw;
      server.fail(fault.verdict);
      session.stop();
      terminal().note("The job has been stopped. Calls and /health get the verdict until this server is stopped too.");
      JobSession::await_signal();
      throw;
    }
  }

 private:
  [[noreturn]] void follow(JobSession& session, ApiServer& server) {
    while (true) {
      const Event event = session.next();
      server.handle(event);
      if (!std::holds_alternative<JobReady>(event)) continue;
      announced_ = true;
      terminal().print_line(session_options_.json ? url_json(server.url())
                                                  : fmt::format("Serving {} at {}", api_.model, server.url()));
    }
  }

  SessionOptions session_options_;
  ApiOptions api_;
  bool announced_ = false;
};

}  // namespace

std::unique_ptr<Subcommand> serve_command() { return std::make_unique<Serve>(); }

}  // namespace lockstep::cli
