#include "engine/serving/batch.h"

#include <algorithm>

#include "engine/base/units.h"
#include "engine/serving/input_text.h"
#include "engine/serving/request_ids.h"

namespace lockstep {
namespace {

using Standing = BatchOutput::Standing;

constexpr std::chrono::milliseconds kScanInterval{500};
constexpr int kRestPerScan = 10;  // A huge folder is looked at less often.

/// The job holds this many steps' worth of sequences, so that one is at hand whenever another ends.
constexpr int kStepsAhead = 2;

BatchOptions validated(BatchOptions options, const BatchLimits& limits) {
  if (options.input.empty()) throw bad_input("No input is given. Add --input with a folder or a JSON Lines file.");
  if (options.output.empty()) throw bad_input("No output folder is given. Add --output FOLDER.");
  if (options.job.model.empty()) throw bad_input("No model is given. Add --model with a hub name or a folder.");
  validate(options.generation);
  if (options.encoding) check_encoding(*options.encoding);
  list_batch_files(options.input, limits);  // A missing input must leave the output as it is.
  if (std::error_code absent; std::filesystem::equivalent(options.input, options.output, absent)) {
    throw bad_input("The output folder must not be the input, or results would overwrite prompts.");
  }
  return options;
}

}  // namespace

BatchRun::BatchRun(BatchOptions options, BatchObserver observer, const BatchLimits& limits)
    : options_(validated(std::move(options), limits)),
      observer_(std::move(observer)),
      limits_(limits),
      output_(options_.output, batch_settings(options_)) {
  const BatchListing listing = list_batch_files(options_.input, limits_);
  if (!listing.passed_over.empty()) {
    observer_.note(
        fmt::format("Passing over {} of the input folder's entries, such as {}: only .json and .jsonl files "
                    "are read, and no subfolders.",
                    format_count(std::ssize(listing.passed_over)), std::ranges::min(listing.passed_over)));
  }
  reread(listing.files, {});
}

void BatchRun::advance(Controller& controller, const JobPlan& plan) {
  for (const TokenId token : options_.generation.end_tokens) {
    if (token < plan.vocabulary) continue;
    throw bad_input("The end token {} is outside the model's vocabulary, which runs from 0 to {}.", token,
                    plan.vocabulary - 1);
  }
  if (Clock::now() >= next_scan_ || done()) rescan();
  for (const RequestId request : std::exchange(obsolete_, {})) controller.send(CancelRequest{request});
  const int64_t window = int64_t{kStepsAhead} * plan.max_sequences / options_.generation.sequences + 1;
  RequestGroup group;
  for (; !waiting_.empty() && std::ssize(running_) < window; waiting_.pop_front()) {
    const auto found = items_.find(waiting_.front());
    if (found == items_.end() || !found->second.open || found->second.request != 0) continue;
    Item& item = found->second;
    item.request = fresh_request_id();
    running_[item.request] = item.record.id;
    const std::string& text = item.record.prompt;
    group.requests.push_back({item.request,
                              options_.chat ? Prompt(std::vector<ChatMessage>{{"user", text}}) : Prompt(text),
                              options_.generation});
  }
  if (!group.requests.empty()) controller.send(std::move(group));
}

// Without a watch only files that have failed are looked at again, since they may have been half written.
void BatchRun::rescan() {
  const Clock::time_point start = Clock::now();
  std::map<Path, FileStamp> changed;
  std::set<Path> stale;
  if (options_.watch) {
    // A file that is being replaced is gone for a moment.
    if (std::error_code absent; std::filesystem::exists(options_.input, absent)) {
      changed = list_batch_files(options_.input, limits_).files;
    }
    for (const auto& [file, stamp] : files_) {
      if (!changed.contains(file)) stale.insert(file);
    }
  } else {
    for (const auto& [file, failure] : failures_) changed[failure.source] = {};
    for (auto& [file, stamp] : changed) stamp = stamp_of(file);
  }
  std::erase_if(changed, [&](const auto& entry) {
    const auto known = files_.find(entry.first);
    return known != files_.end() && known->second == entry.second;
  });
  for (const auto& [file, stamp] : changed) stale.insert(file);
  next_scan_ = Clock::now() + std::max<Clock::duration>(kScanInterval, (Clock::now() - start) * kRestPerScan);
  if (!stale.empty()) reread(changed, stale);
}

void BatchRun::reread(const std::map<Path, FileStamp>& changed, const std::set<Path>& stale) {
  Items former;
  for (auto item = items_.begin(); item != items_.end();) {
    const auto current = item++;
    if (stale.contains(current->second.record.file)) former.insert(items_.extract(current));
  }
  for (const auto& [file, failure] : failures_) {
    if (stale.contains(failure.source)) outdated_failures_.insert(file);
  }
  for (const Path& file : stale) files_.erase(file);

  std::vector<BatchRecord> records = read_records(changed);
  adopt(records, former);
  for (auto& [id, item] : former) {
    if (item.request != 0) obsolete_.push_back(item.request);
    close(item);
  }
  enrol_all(std::move(records));
  for (const Path& file : std::exchange(outdated_failures_, {})) {
    output_.remove_failure(file);
    failures_.erase(file);
  }
}

/// Those without a problem.
std::vector<BatchRecord> BatchRun::read_records(const std::map<Path, FileStamp>& files) {
  std::vector<BatchRecord> records;
  for (const auto& [file, stamp] : files) {
    files_[file] = stamp;
    BatchFile content = read_batch_file(file, options_.encoding, limits_);
    if (std::ssize(items_) + std::ssize(records) + std::ssize(content.records) > limits_.records) {
      throw bad_input("The input has more than the limit of {} records. Split it.", format_count(limits_.records));
    }
    if (content.encoding_guessed && !std::exchange(guess_noted_, true)) {
      observer_.note(
          fmt::format("{} is not Unicode. It and others like it are read as Windows-1252; if that is wrong, "
                      "add --encoding.",
                      file.filename().string()));
    }
    for (BatchRecord& record : content.records) {
      if (record.problem) {
        record_failure(record, *record.problem);
      } else {
        records.push_back(std::move(record));
      }
    }
  }
  return records;
}

/// Takes out the records that a changed file had before, which carry on where they are.
void BatchRun::adopt(std::vector<BatchRecord>& records, Items& former) {
  std::erase_if(records, [&](const BatchRecord& record) {
    const auto found = former.find(record.id);
    if (found == former.end() || found->second.record.digest != record.digest) return false;
    Item& item = items_.insert(former.extract(found)).position->second;
    item.record.file = record.file;
    item.record.number = record.number;
    item.record.place = record.place;
    if (item.failure) record_failure(item.record, *item.failure);
    return true;
  });
}

/// Of records with one id, the first wins, unless another has its result already.
void BatchRun::enrol_all(std::vector<BatchRecord> records) {
  std::vector<std::pair<Standing, BatchRecord*>> order;
  for (BatchRecord& record : records) {
    try {
      order.emplace_back(output_.standing(record), &record);
    } catch (const Error& error) {
      record_failure(record, error.what());
    }
  }
  std::ranges::sort(order);  // The pointers keep the order of the files.
  for (const auto& [standing, record] : order) enrol(std::move(*record), standing);
}

void BatchRun::enrol(BatchRecord record, Standing standing) {
  if (const auto owner = items_.find(record.id); owner != items_.end()) {
    return record_failure(record, fmt::format("The id {} is repeated: {} has it too.", json_string(record.id),
                                              owner->second.record.origin()));
  }
  const bool finished =
      standing == Standing::Current || (standing == Standing::FieldsChanged && output_.refresh_result(record));
  Item& item = items_[record.id];
  item = {.record = std::move(record), .open = true};
  ++open_;
  if (finished) {
    ++skipped_;
    close(item);
  } else {
    waiting_.push_back(item.record.id);
  }
}

void BatchRun::handle(const Event& event) {
  if (const auto* sequence = std::get_if<SequenceFinished>(&event)) finish(*sequence);
  if (const auto* failed = std::get_if<RequestFailed>(&event)) fail(*failed);
}

void BatchRun::finish(const SequenceFinished& sequence) {
  const auto running = running_.find(sequence.request);
  if (running == running_.end() || sequence.reason == FinishReason::Cancelled) return;
  Item& item = items_.at(running->second);
  item.sequences.push_back(sequence);
  if (std::ssize(item.sequences) < options_.generation.sequences) return;
  std::ranges::sort(item.sequences, {}, &SequenceFinished::sequence);
  output_.write_result(item.record, item.sequences);
  ++answered_;
  close(item);
}

void BatchRun::fail(const RequestFailed& failed) {
  const auto running = running_.find(failed.request);
  const bool is_its_own = failed.failure.kind == ErrorKind::BadInput || failed.nonfinite_step;
  if (running == running_.end() || !is_its_own) return;
  Item& item = items_.at(running->second);
  item.failure = failed.failure.message;
  record_failure(item.record, failed.failure.message);
  close(item);
}

/// Keeps only what tells whether the record changes.
void BatchRun::close(Item& item) {
  if (std::exchange(item.open, false)) --open_;
  running_.erase(std::exchange(item.request, 0));
  std::exchange(item.sequences, {});
  std::exchange(item.record.fields, {});
  std::string().swap(item.record.prompt);
}

void BatchRun::record_failure(const BatchRecord& record, const std::string& message) {
  const Path file = output_.write_failure(record, message);
  outdated_failures_.erase(file);
  const RecordedFailure before = std::exchange(failures_[file], {record.file, message});
  if (before.message != message) observer_.failed(record, message);
}

}  // namespace lockstep
