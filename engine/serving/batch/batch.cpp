#include "engine/serving/batch/batch.h"

#include <algorithm>

#include "engine/base/unicode/encoding.h"
#include "engine/base/units.h"
#include "engine/inference/model/config.h"
#include "engine/serving/batch/batch_prompt.h"
#include "engine/serving/batch/batch_record_options.h"
#include "engine/serving/batch/result_lines.h"
#include "engine/serving/request_ids.h"

namespace lockstep {
namespace {

using Standing = BatchOutput::Standing;

constexpr std::chrono::milliseconds kScanInterval{500};
constexpr int kRestPerScan = 10;  // A huge folder is looked at less often.

BatchOptions validated(BatchOptions options) {
  if (options.input.empty()) throw bad_input("No input is given. Add --input with a file or a folder.");
  if (options.output.empty()) throw bad_input("No output is given. Add --output FOLDER or --output FILE.jsonl.");
  if (options.job.model.empty()) throw bad_input("No model is given. Add --model with a hub name or a folder.");
  validate(options.generation);
  if (options.encoding) check_encoding(*options.encoding);
  if (options.system && !options.chat) throw bad_input("A system message needs --chat.");
  std::error_code absent;
  if (std::filesystem::equivalent(options.input, options.output, absent)) {
    throw bad_input("The output must not be the input, or results would overwrite prompts.");
  }
  if (is_result_lines_path(options.output) &&
      std::filesystem::equivalent(options.input, std::filesystem::absolute(options.output).parent_path(), absent)) {
    throw bad_input("The output must not lie in the input folder, or results would be taken for prompts.");
  }
  return options;
}

}  // namespace

int64_t sequences_to_keep_open(const JobPlan& plan) { return (std::ssize(plan.stages) + 1) * plan.max_sequences; }

std::string describe(const BatchProgress& progress) {
  std::string text =
      fmt::format("{} answered, {} finished earlier, {} failed, {} to go", format_count(progress.answered),
                  format_count(progress.skipped), format_count(progress.failed), format_count(progress.open));
  if (progress.truncated > 0) text += fmt::format("; {} cut short", format_count(progress.truncated));
  if (progress.replaced > 0) {
    text += fmt::format("; {} earlier result{} set aside", format_count(progress.replaced),
                        progress.replaced == 1 ? "" : "s");
  }
  return text;
}

BatchRun::BatchRun(BatchOptions options, BatchObserver observer, const BatchLimits& limits)
    : options_(validated(std::move(options))),
      observer_(std::move(observer)),
      limits_(limits),
      output_(options_, list_batch_files(options_.input, limits_), limits_),
      caller_(fresh_request_id()) {
  const BatchListing listing = list_batch_files(options_.input, limits_);
  if (!listing.skipped.empty()) {
    observer_.note(
        fmt::format("Passing over {} of the input folder's entries, such as {}: only .json, .jsonl, .csv and .tsv "
                    "files are read, and no subfolders.",
                    format_count(std::ssize(listing.skipped)), std::ranges::min(listing.skipped)));
  }
  reread(listing.files, {});
  if (open_ == 0) publish();
}

BatchProgress BatchRun::progress() const {
  return {answered_, skipped_, std::ssize(failures_), open_, truncated_, output_.store().replaced()};
}

void BatchRun::adopt_plan(const JobPlanned& planned) {
  if (planned.plan.misfit) return;
  plan_ = planned.plan;
  for (const TokenId token : options_.generation.eos_tokens) {
    if (token < plan_->vocabulary) continue;
    throw bad_input("The end token {} is outside the model's vocabulary, which runs from 0 to {}.", token,
                    plan_->vocabulary - 1);
  }
  job_.provenance = provenance_of(planned);
  job_.room = {
      .actual = std::min(plan_->context, plan_->kv_tokens),
      .wanted = options_.job.plan.context.value_or(parse_model_config(planned.model.config_json).max_positions)};
  for (auto& [id, item] : items_) skip_if_result_holds(item);
}

void BatchRun::advance(Controller& controller) {
  if (Clock::now() >= next_scan_ || done()) rescan();
  for (const RequestId request : std::exchange(obsolete_, {})) controller.send(CancelRequest{request});
  const int64_t window = plan_ ? sequences_to_keep_open(*plan_) : 0;
  RequestGroup group;
  // However many sequences a record has, the next one waits in the job.
  for (; !waiting_.empty() && (running_sequences_ < window || running_.size() == 1); waiting_.pop_front()) {
    const auto found = items_.find(waiting_.front());
    if (found == items_.end() || !found->second.open || found->second.request != 0) continue;
    group.requests.push_back(request_for(found->second));
  }
  if (!group.requests.empty()) controller.send(std::move(group));
  if (open_ == 0) publish();
}

void BatchRun::publish() {
  // A run that has ended before its first answer leaves the output as it found it.
  if (is_published_ || (open_ > 0 && answered_ == 0)) return;
  std::map<RecordPosition, std::string> ids;
  for (const auto& [id, item] : items_) ids.emplace(item.record.position(), id);
  output_.store().publish(ids);
  is_published_ = true;
}

void BatchRun::cancel(Controller& controller) const {
  for (const auto& [request, id] : running_) controller.send(CancelRequest{request});
}

/// From now on the item counts as running.
Request BatchRun::request_for(Item& item) {
  RecordOptions own = options_of_record(options_, item.record.fields);
  Prompt prompt = prompt_of_record(options_, item.record.fields, own.system).prompt;
  item.request = fresh_request_id();
  item.wanted_sequences = own.generation.sequences;
  running_[item.request] = item.record.id;
  running_sequences_ += item.wanted_sequences;
  Request request{item.request, std::move(prompt), std::move(own.generation)};
  request.caller = caller_;
  request.paced = false;
  return request;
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
    for (const auto& [position, message] : failures_) changed[position.file] = {};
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
  for (const auto& [position, message] : failures_) {
    if (stale.contains(position.file)) outdated_failures_.insert(position);
  }
  for (const Path& file : stale) files_.erase(file);

  std::vector<BatchRecord> records = read_records(changed);
  adopt(records, former);
  for (auto& [id, item] : former) {
    if (item.request != 0) obsolete_.push_back(item.request);
    close(item);
  }
  enrol_all(std::move(records));
  for (const RecordPosition& position : std::exchange(outdated_failures_, {})) {
    output_.store().remove_failure(position);
    failures_.erase(position);
  }
  is_published_ = false;
}

/// Those without a problem.
std::vector<BatchRecord> BatchRun::read_records(const std::map<Path, FileStamp>& files) {
  std::vector<BatchRecord> records;
  for (const auto& [file, stamp] : files) {
    files_[file] = stamp;
    std::vector<BatchRecord> content = read_batch_file(file, options_, limits_);
    if (std::ssize(items_) + std::ssize(records) + std::ssize(content) > limits_.records) {
      throw bad_input("The input has more than the limit of {} records. Split it.", format_count(limits_.records));
    }
    const std::filesystem::perms permissions = output_.permissions_for(file);
    for (BatchRecord& record : content) {
      record.permissions = permissions;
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
    item.record.permissions = record.permissions;
    if (item.failure) record_failure(record, *item.failure);
    return true;
  });
}

/// Of records with one id, the first wins, unless another has its result already.
void BatchRun::enrol_all(std::vector<BatchRecord> records) {
  std::vector<std::pair<BatchOutput::Found, BatchRecord*>> order;
  for (BatchRecord& record : records) {
    try {
      order.emplace_back(output_.find_result(record), &record);
    } catch (const Error& error) {
      record_failure(record, error.what());
    }
  }
  std::ranges::sort(order, {}, [](const auto& entry) { return std::pair(entry.first.standing, entry.second); });
  for (const auto& [found, record] : order) enrol(std::move(*record), found);
}

void BatchRun::enrol(BatchRecord record, const BatchOutput::Found& found) {
  if (const auto owner = items_.find(record.id); owner != items_.end()) {
    return record_failure(record, fmt::format("The id {} is repeated: {} has it too.", to_json_string(record.id),
                                              owner->second.record.origin()));
  }
  const bool has_result = found.standing == Standing::Current ||
                          (found.standing == Standing::FieldsChanged && output_.refresh_result(record));
  Item& item = items_[record.id];
  item = {.record = std::move(record), .open = true};
  ++open_;
  if (has_result && !found.depends_on_job()) return skip(item, found.truncation.truncated);
  waiting_.push_back(item.record.id);
  if (has_result) item.stored = found;
  skip_if_result_holds(item);
}

void BatchRun::skip(Item& item, bool truncated) {
  ++skipped_;
  if (truncated) ++truncated_;
  close(item);
}

void BatchRun::skip_if_result_holds(Item& item) {
  const bool waits = item.open && item.request == 0;
  if (waits && plan_ && item.stored && item.stored->holds_for(job_)) skip(item, item.stored->truncation.truncated);
}

void BatchRun::handle(const Event& event) {
  if (const auto* planned = std::get_if<JobPlanned>(&event)) adopt_plan(*planned);
  if (const auto* sequence = std::get_if<SequenceFinished>(&event)) finish(*sequence);
  if (const auto* failed = std::get_if<RequestFailed>(&event)) fail(*failed);
}

void BatchRun::finish(const SequenceFinished& sequence) {
  const auto running = running_.find(sequence.request);
  if (running == running_.end() || sequence.reason == FinishReason::Cancelled) return;
  Item& item = items_.at(running->second);
  item.sequences.push_back(sequence);
  if (std::ssize(item.sequences) < item.wanted_sequences) return;
  std::ranges::sort(item.sequences, {}, &SequenceFinished::sequence);
  output_.write_result(item.record, item.sequences, job_);
  ++answered_;
  if (std::ranges::count(item.sequences, FinishReason::Length, &SequenceFinished::reason) > 0) ++truncated_;
  close(item);
}

void BatchRun::fail(const RequestFailed& failed) {
  const auto running = running_.find(failed.request);
  const bool is_its_own = failed.failure.kind == ErrorKind::BadInput || failed.has_verdict();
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
  running_sequences_ -= std::exchange(item.wanted_sequences, 0);
  std::exchange(item.sequences, {});
  std::exchange(item.record.fields, {});
  is_published_ = false;
}

void BatchRun::record_failure(const BatchRecord& record, const std::string& message) {
  output_.store().write_failure(record, message);
  outdated_failures_.erase(record.position());
  if (std::exchange(failures_[record.position()], message) != message) observer_.failed(record, message);
}

}  // namespace lockstep
