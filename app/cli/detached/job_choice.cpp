#include "app/cli/detached/job_choice.h"

#include "app/options/job_arguments.h"
#include "engine/job/daemon/client.h"

namespace lockstep::cli {

JobChoice::JobChoice(const OptionGroup& command, SessionOptions& session) : command_(command), session_(session) {
  const OptionGroup group = command.under("A running job, in place of a new one");
  group.text("--job", "ID", "The job, or the beginning of its id", id_);
  group.text("--on", "HOST", "Look for it on this host (default: this computer, and --hostfile's hosts)", search_.on);
}

void JobChoice::resolve() {
  if (search_.on && !id_) throw bad_input("--on says where to find a running job. Add --job ID.");
  if (!id_) return;
  for (const OptionHelp& option : command_.given()) {
    if (!is_job_option(option) || option.name == "--hostfile" || option.name == "--ssh-config") continue;
    throw bad_input("{} cannot go with --job, since a running job keeps its options.",
                    option.name.empty() ? "A model" : option.name);
  }
  search_.hostfile = session_.job.hostfile;
  search_.ssh_config = session_.job.ssh_config;
  running_ = search_.find_one(id_);
  const auto& [place, job] = *running_;
  if (job.standing >= JobStanding::Stopping) {
    throw environment_error("Job {} on {} is {}, and takes no requests. {}", job.id, place.name(),
                            to_string(job.standing), job.detail);
  }
  session_.job = job.options;
  // Its model is a folder of that host, whatever this computer has under the same path.
  if (place.host && session_.job.hosts.empty()) session_.job.hosts = {*place.host};
}

JobSession JobChoice::open() const {
  if (!running_) return JobSession(session_);
  return {session_, [&](EventSink sink) {
            return attach_to_job(default_node_program(), {std::move(sink)}, running_->place, running_->job.id);
          }};
}

}  // namespace lockstep::cli
