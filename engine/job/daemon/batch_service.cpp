#include "engine/job/daemon/batch_service.h"

#include "engine/base/excerpt.h"
#include "engine/base/overloaded.h"
#include "engine/job/daemon/job_entry.h"
#include "engine/serving/batch_loop.h"

namespace lockstep {
namespace {

constexpr std::chrono::milliseconds kLatency{100};
constexpr size_t kKeptErrors = 200;
constexpr size_t kMaxErrorBytes = 1000;

std::filesystem::path in_full(const std::filesystem::path& path) {
  std::error_code unknown;
  return std::filesystem::absolute(path, unknown).lexically_normal();
}

}  // namespace

BatchService::BatchService(Controller& controller, BatchOptions options, EventSink log)
    : controller_(controller),
      options_(std::move(options)),
      log_(std::move(log)),
      summary_{in_full(options_.input), in_full(options_.output)},
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void BatchService::handle(const Event& event) {
  if (!holds_any_of<JobPlanned, JobReady, SequenceFinished, RequestFailed, JobEnded>(event)) return;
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
    BatchRun batch(options_, observer());
    const auto note_progress = [&] {
      const std::lock_guard lock(mutex_);
      summary_.progress = batch.progress();
    };
    const auto next_event = [&] {
      note_progress();
      return events_.pop(kLatency);
    };
    answer_batch(batch, controller_, next_event, stop);
    note_progress();
  } catch (const std::exception& error) {
    failure = to_failure(error);
    log_(LogLine{.host = machine_name(), .text = "The batch has stopped: " + failure->message});
  }
  const std::lock_guard lock(mutex_);
  summary_.ended = true;
  summary_.failure = std::move(failure);
}

BatchObserver BatchService::observer() {
  const auto note = [this](const std::string& text) { log_(LogLine{.host = machine_name(), .text = text}); };
  const auto failed = [this, note](const BatchRecord& record, const std::string& message) {
    note(record.origin() + ": " + message);
    const std::lock_guard lock(mutex_);
    summary_.errors.push_back({record.origin(), excerpt(message, kMaxErrorBytes)});
    if (summary_.errors.size() > kKeptErrors) summary_.errors.erase(summary_.errors.begin());
  };
  return {failed, note};
}

}  // namespace lockstep
