#include "engine/job/daemon/served_job.h"

#include <ctime>
#include <filesystem>

#include "engine/base/overloaded.h"
#include "engine/job/daemon/carried_job.h"
#include "engine/os/folders.h"

namespace lockstep {

ServedJob::ServedJob(const std::string& id, LaunchJob order, const std::optional<CarriedSsh>& carried,
                     Controller& controller, EventSink log)
    : controller_(controller),
      log_(std::move(log)),
      identity_{.id = id,
                .machine = machine_name(),
                .process_id = ::getpid(),
                .started = std::time(nullptr),
                .options = order.options} {
  identity_.options.hosts.clear();  // They hold only here, and their variables may be secret.
  if (order.goal == LaunchGoal::Run || carried) entry_.emplace(identity_);
  if (carried) {
    order.options.ssh_config = install_carried_ssh(*carried, entry_->folder());
    // Relative paths start there, wherever the login or a wrapper began.
    std::error_code homeless;
    std::filesystem::current_path(home_folder(), homeless);
  }
  controller_.send(std::move(order));
}

void ServedJob::handle(const Event& event) {
  record_.note(event);
  if (api_) api_->handle(event);
  if (batch_) batch_->handle(event);
}

void ServedJob::send(Command command) {
  if (holds_any_of<AnswerHostKey, AnswerSecret>(command)) record_.note_answer();
  stop_sent_ = stop_sent_ || std::holds_alternative<StopJob>(command);
  controller_.send(std::move(command));
}

void ServedJob::serve(ServeApi order) {
  api_.reset();
  api_failure_.reset();
  if (!order.options) return;
  if (order.options->model.empty()) order.options->model = identity_.options.model;
  try {
    api_.emplace(controller_, std::move(*order.options));
    for (const Event& event : replay()) api_->handle(event);
  } catch (const std::exception& error) {
    api_failure_ = to_failure(error);
  }
}

void ServedJob::run_batch(RunBatch order) {
  order.options.job = identity_.options;
  batch_.emplace(controller_, std::move(order.options), log_);
  for (const Event& event : replay()) batch_->handle(event);
}

void ServedJob::stop_batch() {
  if (batch_) batch_->stop();
}

void ServedJob::tick() {
  const bool has_no_more_work = batch_ && !batch_->stopped() && batch_->summary().ended && !api_;
  if (has_no_more_work && detached() && !ended() && !stop_sent_) send(StopJob{});
}

JobSummary ServedJob::summary() const {
  JobSummary summary = identity_;
  record_.describe(summary);
  if (api_) summary.api_url = api_->url();
  summary.api_failure = api_failure_;
  if (batch_) summary.batch = batch_->summary();
  if (summary.batch && summary.batch->failure && summary.detail.empty()) {
    summary.detail = summary.batch->failure->message;
    if (ended()) summary.standing = JobStanding::Failed;
  }
  return summary;
}

}  // namespace lockstep
