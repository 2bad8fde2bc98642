#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "engine/controller/controller.h"
#include "engine/serving/batch_options.h"
#include "engine/serving/batch_output.h"

namespace lockstep {

struct BatchProgress {
  int64_t answered = 0;
  int64_t skipped = 0;  ///< Finished by an earlier run.
  int64_t failed = 0;   ///< Those that still have a failure record.
  int64_t open = 0;

  int64_t total() const { return answered + skipped + failed + open; }
};

struct BatchObserver {
  std::function<void(const BatchRecord& record, const std::string& message)> failed;
  std::function<void(const std::string& text)> note;
};

/// Answers a folder of prompts with a job that its owner runs. For one thread. What is wrong with a single prompt is
/// recorded; an Error means that the options, the input or the output folder cannot be used.
class BatchRun {
 public:
  /// Reads the input and sees what is finished, which needs no job.
  BatchRun(BatchOptions options, BatchObserver observer, const BatchLimits& limits = {});

  /// Looks for changed files when that is due, and keeps the job full. Call it once the job is ready: after each event,
  /// and a few times a second without one.
  void advance(Controller& controller, const JobPlan& plan);

  /// Takes any event of the job. A prompt that loses its job stays open, for the next run.
  void handle(const Event& event);

  bool done() const { return !options_.watch && open_ == 0; }
  BatchProgress progress() const { return {answered_, skipped_, std::ssize(failures_), open_}; }
  std::filesystem::path failure_folder() const { return output_.failure_folder(); }

 private:
  using Clock = std::chrono::steady_clock;
  using Path = std::filesystem::path;

  /// The record that owns an id.
  struct Item {
    BatchRecord record;
    bool open = false;
    RequestId request = 0;  ///< While the job has it.
    std::vector<SequenceFinished> sequences;
    std::optional<std::string> failure;
  };
  using Items = std::map<std::string, Item>;

  struct RecordedFailure {
    Path source;
    std::string message;
  };

  void rescan();
  void reread(const std::map<Path, FileStamp>& changed, const std::set<Path>& stale);
  std::vector<BatchRecord> read_records(const std::map<Path, FileStamp>& files);
  void adopt(std::vector<BatchRecord>& records, Items& former);
  void enrol_all(std::vector<BatchRecord> records);
  void enrol(BatchRecord record, BatchOutput::Standing standing);
  void finish(const SequenceFinished& sequence);
  void fail(const RequestFailed& failed);
  void close(Item& item);
  void record_failure(const BatchRecord& record, const std::string& message);

  BatchOptions options_;
  BatchObserver observer_;
  BatchLimits limits_;
  BatchOutput output_;
  std::map<Path, FileStamp> files_;
  Items items_;
  std::deque<std::string> waiting_;  ///< Ids. Some may have been dropped or sent since.
  std::map<RequestId, std::string> running_;
  std::vector<RequestId> obsolete_;           ///< To cancel.
  std::map<Path, RecordedFailure> failures_;  ///< By the record's file.
  std::set<Path> outdated_failures_;          ///< Of files that are being read again.
  Clock::time_point next_scan_;
  int64_t answered_ = 0;
  int64_t skipped_ = 0;
  int64_t open_ = 0;
  bool guess_noted_ = false;
};

}  // namespace lockstep
