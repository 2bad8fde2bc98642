#include "engine/serving/batch/batch_output.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/json.h"
#include "engine/inference/checkpoint/model_path.h"
#include "engine/serving/batch/result_folder.h"
#include "engine/serving/batch/result_lines.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::optional<ModelStamp> stamp_of_model(const std::string& model) {
  if (!is_model_path(model)) return std::nullopt;
  return ModelStamp(model);
}

fs::path folder_of_output(const fs::path& output) {
  return is_result_lines_path(output) ? fs::absolute(output).parent_path() : output;
}

std::unique_ptr<ResultStore> open_store(const BatchOptions& options, const BatchListing& listing,
                                        const PermissionLimit& limit, const BatchLimits& limits) {
  // A folder shows the ids of all files, and a JSON Lines file their content, so the most private one decides.
  fs::perms permissions = limit.of(options.input);
  for (const auto& [file, stamp] : listing.files) permissions &= limit.of(file);
  if (is_result_lines_path(options.output)) return std::make_unique<ResultLines>(options.output, permissions, limits);
  return std::make_unique<ResultFolder>(options.output, folder_permissions(permissions));
}

bool has_all_fields(const std::vector<JsonField>& fields, const std::vector<JsonField>& wanted) {
  std::set<std::pair<std::string_view, std::string_view>> present;
  for (const JsonField& field : fields) present.emplace(field.name, field.json);
  return std::ranges::all_of(wanted,
                             [&](const JsonField& field) { return present.contains({field.name, field.json}); });
}

}  // namespace

BatchOutput::BatchOutput(const BatchOptions& options, const BatchListing& input, const BatchLimits& limits)
    : options_(options),
      stamp_(stamp_of_model(options.job.model)),
      limit_(folder_of_output(options.output)),
      store_(open_store(options, input, limit_, limits)) {}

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
  std::optional<StoredResult> stored = store_->read(record);
  if (!stored || stored->prompt_digest != record.prompt_digest) return std::nullopt;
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
          is_same_model ? "" : read_provenance(stored->answer.origin).model_digest};
}

bool BatchOutput::Found::holds_for(const AnsweringJob& job) const {
  if (!model_digest.empty() && model_digest != job.provenance.model_digest) return false;
  return job.room.actual <= truncation.lowered_room.value_or(job.room.actual);
}

void BatchOutput::write_result(const BatchRecord& record, const std::vector<SequenceFinished>& sequences,
                               const AnsweringJob& job) {
  const BatchAnswer answer = to_batch_answer(record, options_, sequences, job);
  store_->write(record, result_fields(record, answer, settings_of(record)), ResultStore::Earlier::Keep);
}

bool BatchOutput::refresh_result(const BatchRecord& record) {
  const std::optional<StoredResult> stored = read_answer(record);
  if (!stored) return false;
  const bool loses_nothing = has_all_fields(record.fields, stored->fields);
  store_->write(record, result_fields(record, stored->answer, settings_of(record)),
                loses_nothing ? ResultStore::Earlier::Superseded : ResultStore::Earlier::Keep);
  return true;
}

}  // namespace lockstep
