#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/job/controller.h"
#include "engine/serving/batch/batch_options.h"
#include "engine/serving/batch/batch_output.h"

namespace lockstep {

struct BatchProgress {
  int64_t answered = 0;
  int64_t skipped = 0;  ///< Finished by an earlier run.
  int64_t failed = 0;   ///< Those that still have a failure record.
  int64_t open = 0;
  int64_t truncated = 0;  ///< Of those answered or skipped: an answer ended for lack of tokens.
  int64_t replaced = 0;   ///< Files or lines that were moved out of the way.

  int64_t total() const { return answered + skipped + failed + open; }
};

/// "7 answered, 2 finished earlier, 0 failed, 1 to go; 3 cut short".
std::string describe(const BatchProgress& progress);

/// Each stage works on a step of its own. One more step's worth waits, so that a sequence is at hand when another ends.
int64_t sequences_to_keep_open(const JobPlan& plan);

struct BatchObserver {
  std::function<void(const BatchRecord& record, const std::string& message)> failed;
  std::function<void(const std::string& text)> note;
};

/// Answers a folder or a file of prompts with a job that its owner runs. For one thread. What is wrong with a single
/// prompt is recorded; an Error means that the options, the input or the output cannot be used.
class BatchRun {
 public:
  /// Reads the input and sees what is finished, as far as that needs no job.
  BatchRun(BatchOptions options, BatchObserver observer, const BatchLimits& limits = {});
  BatchRun(const BatchRun&) = delete;
  BatchRun& operator=(const BatchRun&) = delete;

  /// Looks for changed files when that is due, and keeps the job full. Call it once the job is ready: after each event,
  /// and a few times a second without one.
  void advance(Controller& controller);

  /// Takes every event of the job, from its JobPlanned on. A prompt that loses its job stays open, for the next run.
  void handle(const Event& event);

  /// For a batch that is being left: the job is to drop its open requests.
  void cancel(Controller& controller) const;

  /// Brings a JSON Lines output up to date. It happens by itself whenever nothing is open.
  void publish();

  const BatchOptions& options() const { return options_; }
  bool done() const { return !options_.watch && open_ == 0; }
  BatchProgress progress() const;
  std::filesystem::path failure_place() const { return output_.store().failure_place(); }

 private:
  using Clock = std::chrono::steady_clock;
  using Path = std::filesystem::path;

  /// The record that owns an id.
  struct Item {
    BatchRecord record;
    bool open = false;
    RequestId request = 0;     ///< While the job has it.
    int wanted_sequences = 0;  ///< Likewise.
    std::vector<SequenceFinished> sequences;
    std::optional<std::string> failure;
    std::optional<BatchOutput::Found> stored;  ///< A result of which only a job can tell whether it holds.
  };
  using Items = std::map<std::string, Item>;

  void adopt_plan(const JobPlanned& planned);
  Request request_for(Item& item);
  void rescan();
  void reread(const std::map<Path, FileStamp>& changed, const std::set<Path>& stale);
  std::vector<BatchRecord> read_records(const std::map<Path, FileStamp>& files);
  void adopt(std::vector<BatchRecord>& records, Items& former);
  void enrol_all(std::vector<BatchRecord> records);
  void enrol(BatchRecord record, const BatchOutput::Found& found);
  void skip(Item& item, bool truncated);
  void skip_if_result_holds(Item& item);
  void finish(const SequenceFinished& sequence);
  void fail(const RequestFailed& failed);
  void close(Item& item);
  void record_failure(const BatchRecord& record, const std::string& message);

  BatchOptions options_;
  BatchObserver observer_;
  BatchLimits limits_;
  BatchOutput output_;
  std::optional<JobPlan> plan_;
  AnsweringJob job_;
  int64_t caller_;
  std::map<Path, FileStamp> files_;
  Items items_;
  std::deque<std::string> waiting_;  ///< Ids. Some may have been dropped or sent since.
  std::map<RequestId, std::string> running_;
  int64_t running_sequences_ = 0;
  std::vector<RequestId> obsolete_;  ///< To cancel.
  std::map<RecordPosition, std::string> failures_;
  std::set<RecordPosition> outdated_failures_;  ///< Of files that are being read again.
  Clock::time_point next_scan_;
  bool is_published_ = false;
  int64_t answered_ = 0;
  int64_t skipped_ = 0;
  int64_t open_ = 0;
  int64_t truncated_ = 0;
};

}  // namespace lockstep
