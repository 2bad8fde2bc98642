#include "engine/job/daemon/batch_service.h"

#include "engine/job/daemon/job_entry.h"

namespace lockstep {
namespace {

constexpr std::chrono::milliseconds kLatency{100};
constexpr size_t kKeptErrors = 200;
constexpr size_t kMaxErrorBytes = 1000;

template <typename... Wanted>
bool is_one_of(const Event& event) {
  return (std::holds_alternative<Wanted>(event) || ...);
}

std::filesystem::path in_full(const std::filesystem::path& path) {
  std::error_code unknown;
  return std::filesystem::absolute(path, unknown).lexically_normal();
}

}  // namespace

BatchService::BatchService(Controller& controller, BatchOptions options, EventSink log)
    : requests_(controller),
      options_(std::move(options)),
      log_(std::move(log)),
      summary_{in_full(options_.input), in_full(options_.output)},
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void BatchService::handle(const Event& event) {
  if (!is_one_of<JobPlanned, JobReady, SequenceFinished, RequestFailed, JobRestarting, JobEnded>(event)) return;
  requests_.handle(event);
  const std::lock_guard lock(mutex_);
  if (!summary_.ended) events_.push(event);
}

BatchSummary BatchService::summary() const {
  const std::lock_guard lock(mutex_);
  return summary_;
}

void BatchService::run(const std::stop_token& stop) {
  std::optional<Failure> failure;
  try {
    answer(stop);
  } catch (const std::exception& error) {
    failure = to_failure(error);
    log_(LogLine{.host = machine_name(), .text = "The batch has stopped: " + failure->message});
  }
  requests_.cancel_all();
  const std::lock_guard lock(mutex_);
  summary_.ended = true;
  summary_.failure = std::move(failure);
}

BatchObserver BatchService::observer() {
  const auto note = [this](const std::string& text) { log_(LogLine{.host = machine_name(), .text = text}); };
  const auto failed = [this, note](const BatchRecord& record, const std::string& message) {
    note(record.origin() + ": " + message);
    const std::lock_guard lock(mutex_);
    summary_.errors.push_back({record.origin(), message.substr(0, kMaxErrorBytes)});
    if (summary_.errors.size() > kKeptErrors) summary_.errors.erase(summary_.errors.begin());
  };
  return {failed, note};
}

void BatchService::answer(const std::stop_token& stop) {
  BatchRun batch(options_, observer());
  bool ready = false;
  bool job_ended = false;
  while (true) {
    if (ready && !stop.stop_requested()) batch.advance(requests_);
    {
      const std::lock_guard lock(mutex_);
      summary_.progress = batch.progress();
    }
    if (batch.done() || job_ended) return;
    // Answers that have arrived are written even if the job is being stopped.
    const std::optional<Event> event = events_.pop(kLatency);
    if (!event && stop.stop_requested()) return;
    if (!event) continue;
    batch.handle(*event);
    if (is_one_of<JobReady, JobRestarting, JobEnded>(*event)) ready = is_one_of<JobReady>(*event);
    job_ended = is_one_of<JobEnded>(*event);
  }
}

}  // namespace lockstep
