#include "engine/serving/batch/batch_output.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/base/json.h"
#include "engine/inference/checkpoint/model_path.h"
#include "engine/serving/batch/batch_record_options.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxNameBytes = 180;
constexpr std::string_view kFailureSuffix = ".error.json";

std::optional<ModelStamp> stamp_of_model(const std::string& model) {
  if (!is_model_path(model)) return std::nullopt;
  return ModelStamp(model);
}

/// A folder shows the ids of all files, so the most private one decides.
fs::perms permissions_of_all(const fs::path& input, const BatchListing& listing, const PermissionLimit& limit) {
  fs::perms permissions = limit.of(input);
  for (const auto& [file, stamp] : listing.files) permissions &= limit.of(file);
  return folder_permissions(permissions);
}

bool has_all_fields(const std::vector<JsonField>& fields, const std::vector<JsonField>& wanted) {
  std::set<std::pair<std::string_view, std::string_view>> present;
  for (const JsonField& field : fields) present.emplace(field.name, field.json);
  return std::ranges::all_of(wanted,
                             [&](const JsonField& field) { return present.contains({field.name, field.json}); });
}

}  // namespace

BatchOutput::BatchOutput(const BatchOptions& options, const BatchListing& input)
    : options_(options),
      stamp_(stamp_of_model(options.job.model)),
      limit_(options.output),
      folder_(options.output, permissions_of_all(options.input, input, limit_)) {
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(failure_folder(), absent)) {
    if (entry.path().native().ends_with(kFailureSuffix) && is_failure_record(entry.path())) {
      ::unlink(entry.path().c_str());
    }
  }
  ::rmdir(failure_folder().c_str());
}

std::string BatchOutput::settings_of(const BatchRecord& record) const {
  Json settings = Json::parse(batch_settings(options_, record.fields));
  if (stamp_) {
    settings["model"] = stamp_->folder().string();
    settings["model_files"] = stamp_->digest();
  }
  return dump_json(settings);
}

/// The stored result, if it answers this prompt with these settings.
std::optional<StoredResult> BatchOutput::read_answer(const BatchRecord& record) const {
  const fs::path file = result_file(record);
  std::error_code absent;
  if (fs::equivalent(file, record.file, absent)) throw bad_input("Its result would overwrite the input itself.");
  if (fs::is_directory(file, absent)) throw bad_input("Its result cannot be written: {} is a folder.", file.string());
  std::optional<StoredResult> stored = read_result(file);
  if (!stored || stored->prompt_digest != text_digest(record.prompt)) return std::nullopt;
  Json settings = Json::parse(stored->settings);
  const auto files = settings.find("model_files");
  if (stamp_ && files != settings.end() && files->is_string() && stamp_->matches(files->get<std::string>())) {
    *files = stamp_->digest();
  }
  if (settings != Json::parse(settings_of(record))) return std::nullopt;
  return stored;
}

BatchOutput::Found BatchOutput::find_result(const BatchRecord& record) const {
  const std::optional<StoredResult> stored = read_answer(record);
  if (!stored) return {};
  // Hosts may keep other files than this computer's under the same path, and the stamp leaves out an adapter.
  const bool is_same_model =
      stamp_ && !options_.job.hostfile && options_.job.hosts.empty() && options_.job.lora.empty();
  return {stored->input_digest == record.digest ? Standing::Current : Standing::FieldsChanged, stored->truncation,
          is_same_model ? "" : stored->answer.model_digest};
}

bool BatchOutput::Found::holds_for(const AnsweringJob& job) const {
  if (!model_digest.empty() && model_digest != json_string(job.model_digest)) return false;
  return job.room.actual <= truncation.lowered_room.value_or(job.room.actual);
}

void BatchOutput::write_result(const BatchRecord& record, const std::vector<SequenceFinished>& sequences,
                               const AnsweringJob& job) {
  const BatchAnswer answer = to_batch_answer(sequences, options_of_record(options_, record.fields).generation, job);
  folder_.write(result_file(record), format_result(record, answer, settings_of(record)), record.permissions,
                BatchFolder::Earlier::Keep);
}

bool BatchOutput::refresh_result(const BatchRecord& record) {
  const std::optional<StoredResult> stored = read_answer(record);
  if (!stored) return false;
  const bool loses_nothing = has_all_fields(record.fields, stored->fields);
  folder_.write(result_file(record), format_result(record, stored->answer, settings_of(record)), record.permissions,
                loses_nothing ? BatchFolder::Earlier::Superseded : BatchFolder::Earlier::Keep);
  return true;
}

fs::path BatchOutput::failure_file(const BatchRecord& record) const {
  std::string name = record.file.filename();
  if (name.size() > kMaxNameBytes) name = text_digest(name);
  if (record.number > 0) name += fmt::format(".{}", record.number);
  return failure_folder() / name.append(kFailureSuffix);
}

void BatchOutput::write_failure(const BatchRecord& record, const std::string& message) {
  const fs::path file = failure_file(record);
  folder_.write(file, format_failure(record, message), record.permissions,
                is_failure_record(file) ? BatchFolder::Earlier::Superseded : BatchFolder::Earlier::Keep);
}

void BatchOutput::remove_failure(const fs::path& file) const {
  ::unlink(file.c_str());
  ::rmdir(failure_folder().c_str());  // if that was the last
}

}  // namespace lockstep
