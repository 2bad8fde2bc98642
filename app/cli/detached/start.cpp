#include <set>

#include "app/cli/commands.h"
#include "app/cli/detached/job_report.h"
#include "app/cli/detached/service_arguments.h"
#include "app/cli/generation_arguments.h"
#include "app/cli/job_session.h"
#include "app/cli/terminal/terminal.h"
#include "app/cli/terminal/text_format.h"
#include "app/options/job_arguments.h"
#include "engine/base/queue.h"
#include "engine/job/daemon/client.h"
#include "engine/job/launch/placement.h"
#include "engine/serving/batch_loop.h"

namespace lockstep::cli {
namespace {

class Start {
 public:
  explicit Start(const OptionGroup& options) {
    options.text("--on", "HOST", "Run the controller there (default: this computer)", search_.on);
    options.flag("--no-wait", "Return once every host is logged in to, and not when the model is ready", no_wait_);
    use_service_defaults(session_options_.job);
    session_options_.declare(options);
    const OptionGroup api = options.under("HTTP API, on the controller's machine (any of these turns it on)");
    api.flag("--serve", "Serve it, as `lockstep serve` does", serve_);
    declare_api_options(api, api_);
    declare_batch_options(options.under("Batch, with paths on the controller's machine"), batch_);
    declare_format_options(options, batch_.generation);
    declare_length_options(options, batch_.generation);
    declare_sampling_options(options, batch_.generation);
  }

  void run() {
    JobOptions& job = session_options_.job;
    read_hosts(job);
    for (const Host& host : job.hosts) host_names_.insert(host.name);
    if (serve_ || api_) api_ = completed(api_.value_or(ApiOptions{}), job);
    check_batch();
    search_.hostfile = job.hostfile;
    search_.ssh_config = job.ssh_config;
    place_ = search_.named_place();
    if (place_.host && job.hostfile && host_names_ != std::set{place_.name()}) {
      terminal().note(
          fmt::format("The controller runs on {}, and logs in to the other hosts with the SSH keys that "
                      "are there, or a password. No key or agent is taken along.",
                      place_.name()));
    }
    const JobSummary started = launch();
    try {
      report(started);
    } catch (const Error& error) {
      throw environment_error("{}. The job carries on, until `lockstep stop {}`.", error.what(), words_for(started));
    }
  }

 private:
  bool has_batch() const { return !batch_.input.empty() || !batch_.output.empty(); }

  void check_batch() const {
    if (has_batch() && (batch_.input.empty() || batch_.output.empty())) {
      throw bad_input("A batch needs both --input and --output.");
    }
    const bool describes_input = batch_.watch || batch_.encoding || batch_.id_field || batch_.input_format;
    if (!has_batch() && (describes_input || batch_settings(batch_) != batch_settings({}))) {
      throw bad_input(
          "Options for prompts, length and sampling are for a batch. Add --input and --output, or give them with each "
          "request.");
    }
    validate(batch_.generation);
  }

  /// Until it is detached, the job ends with this process, however that ends.
  JobSummary launch() {
    JobClient* client = nullptr;
    JobSession session(session_options_, [&](EventSink sink) {
      auto opened = open_job_client(default_node_program(),
                                    {std::move(sink), [this](const JobSummary& job) { summaries_.push(job); }}, place_);
      client = opened.get();
      return opened;
    });
    client->send(LaunchJob{session_options_.job});
    if (api_) client->serve(api_);
    if (has_batch()) client->run_batch(batch_);
    while (!may_detach(latest())) {
      if (const std::optional<Event> event = session.poll()) note(*event);
    }
    client->detach();
    try {
      while (!latest().detached) session.poll();
    } catch (const Error&) {
      if (!latest().detached) throw;  // Otherwise its batch has finished already.
    } catch (const Interrupted&) {
      client->send(StopJob{});  // It would no longer end with this process.
      throw;
    }
    return latest();
  }

  const JobSummary& latest() {
    while (std::optional<JobSummary> next = summaries_.pop()) latest_ = std::move(*next);
    return latest_;
  }

  void note(const Event& event) {
    if (const auto* ready = std::get_if<JobReady>(&event)) {
      if (has_batch()) require_text(ready->model, batch_.chat);
      ready_ = true;
    }
    const auto* progress = std::get_if<HostProgress>(&event);
    if (progress != nullptr && progress->stage >= HostStage::Inspecting) logged_in_.insert(progress->host);
  }

  /// Throws if the API or the batch has failed.
  bool may_detach(const JobSummary& job) const {
    for (const auto& failure : {job.api_failure, job.batch ? job.batch->failure : std::nullopt}) {
      if (failure) throw Error(failure->kind, (place_.host ? "On " + place_.name() + ": " : "") + failure->message);
    }
    if ((api_ && !job.api_url) || (has_batch() && !(job.batch && job.batch->progress))) return false;
    const bool has_nothing_to_do = !api_ && job.batch && job.batch->ended;
    return ready_ || has_nothing_to_do || (no_wait_ && logged_in_.size() >= host_names_.size());
  }

  void report(const JobSummary& job) const {
    if (session_options_.json) return terminal().print_line(job_json({place_, job}));
    terminal().print(job_text({place_, job}));
    terminal().note(fmt::format("It carries on without this terminal.\n  lockstep attach {0}\n  lockstep stop {0}",
                                words_for(job)));
  }

  /// Those by which `attach` and `stop` find it.
  std::string words_for(const JobSummary& job) const {
    std::string where = job.id;
    if (place_.host) {
      where += " --on " + shell_word(*search_.on);
      if (place_.host->user || place_.host->port || !place_.host->wrapper.empty()) {
        if (search_.hostfile) where += " --hostfile " + shell_word(*search_.hostfile);
      }
      if (search_.ssh_config) where += " --ssh-config " + shell_word(*search_.ssh_config);
    }
    return where;
  }

  SessionOptions session_options_;
  JobSearch search_;
  bool no_wait_ = false;
  bool serve_ = false;
  std::optional<ApiOptions> api_;
  BatchOptions batch_;

  ControllerPlace place_;
  std::set<std::string> host_names_;
  std::set<std::string> logged_in_;
  bool ready_ = false;
  Queue<JobSummary> summaries_;  ///< From the client's thread.
  JobSummary latest_;
};

}  // namespace

void start_command(Subcommand& command) { command.run = std::bind_front(&Start::run, &command.make<Start>(command)); }

}  // namespace lockstep::cli
