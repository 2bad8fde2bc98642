#include "engine/serving/batch_output.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <nlohmann/json.hpp>
#include <sys/file.h>

#include "engine/base/error.h"
#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/supervisor/folders.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDraftPattern = "*.json.[0-9]*-[0-9]*.tmp";  // write_file_atomically's
constexpr size_t kMaxNameBytes = 180;

void remove_matching(const fs::path& folder, const char* pattern) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (::fnmatch(pattern, entry.path().filename().c_str(), 0) == 0) fs::remove(entry.path(), ignored);
  }
}

Json details_of(const SequenceFinished& sequence) {
  Json json{{"finish_reason", to_string(sequence.reason)},
            {"prompt_length", sequence.prompt_tokens.size()},
            {"generated_length", sequence.tokens.size()},
            {"logits_digest", fmt::format("{:016x}", sequence.logits_digest)}};
  if (sequence.sampled) json["seed"] = sequence.seed;  // Otherwise equal runs would give unequal files.
  return json;
}

}  // namespace

BatchOutput::BatchOutput(fs::path folder, std::string settings)
    : folder_(std::move(folder)), settings_(std::move(settings)) {
  make_writable_folder(folder_, "results");
  lock_.reset(::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock_) throw system_error("Cannot write to {}", folder_.string());
  // A file system without locks is no reason to refuse.
  if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw environment_error("Another batch is writing to {}.", fs::absolute(folder_).string());
  }
  remove_matching(folder_, kDraftPattern);
  remove_matching(failure_folder(), kDraftPattern);
  remove_matching(failure_folder(), "*.error.json");
  ::rmdir(failure_folder().c_str());
}

std::optional<BatchOutput::Answer> BatchOutput::read_answer(const BatchRecord& record) const {
  const fs::path file = result_file(record);
  std::error_code absent;
  if (!fs::exists(file, absent)) return std::nullopt;
  if (fs::equivalent(file, record.file, absent)) throw bad_input("Its result would overwrite the input itself.");
  const std::vector<JsonRecord> stored = read_json_records(read_file(file));
  if (stored.size() != 1) return std::nullopt;
  Answer answer;
  Json about;
  for (const auto& [name, json] : stored.front().fields) {
    if (name == "response") answer.response = json;
    if (name == "responses") answer.responses = json;
    // A displaced field may hold Python's NaN.
    if (name == "lockstep" && json.starts_with('{')) about = parse_settings_json(json, file.string());
  }
  if (about["format"].is_number() && about["format"] > kBatchFormat) {
    throw bad_input("{} was written by a newer Lockstep, in format {}. Move it away to answer again.", file.string(),
                    dump_json(about["format"]));
  }
  if (answer.response.empty() || about["prompt_digest"] != text_digest(record.prompt) ||
      about["settings"] != parse_json(settings_, "The settings")) {
    return std::nullopt;
  }
  if (about["sequences"].size() == 1) answer.responses.clear();  // Such a field was the input's own.
  answer.sequences = dump_json(about["sequences"]);
  answer.input_digest = dump_json(about["input_digest"]);
  return answer;
}

BatchOutput::Standing BatchOutput::standing(const BatchRecord& record) const {
  const std::optional<Answer> answer = read_answer(record);
  if (!answer) return Standing::Unanswered;
  return answer->input_digest == json_string(record.digest) ? Standing::Current : Standing::FieldsChanged;
}

void BatchOutput::write_answer(const BatchRecord& record, const Answer& answer) const {
  std::vector<JsonField> fields;
  std::string displaced;
  for (const JsonField& field : record.fields) {
    if (field.name == "response" || field.name == "lockstep" ||
        (field.name == "responses" && !answer.responses.empty())) {
      displaced += fmt::format("{}{}:{}", displaced.empty() ? "" : ",", json_string(field.name), field.json);
    } else {
      fields.push_back(field);
    }
  }
  fields.push_back({"response", answer.response});
  if (!answer.responses.empty()) fields.push_back({"responses", answer.responses});
  fields.push_back(
      {"lockstep",
       fmt::format(R"({{"format":{},"sequences":{},"settings":{},"prompt_digest":"{}","input_digest":"{}"{}}})",
                   kBatchFormat, answer.sequences, settings_, text_digest(record.prompt), record.digest,
                   displaced.empty() ? "" : R"(,"displaced":{)" + displaced + "}")});
  write_file_atomically(result_file(record), write_json_record(fields));
}

void BatchOutput::write_result(const BatchRecord& record, const std::vector<SequenceFinished>& sequences) const {
  Json texts;
  Json details;
  for (const SequenceFinished& sequence : sequences) {
    texts.push_back(sequence.text);
    details.push_back(details_of(sequence));
  }
  write_answer(record, {dump_json(texts.front()), texts.size() > 1 ? dump_json(texts) : "", dump_json(details)});
}

bool BatchOutput::refresh_result(const BatchRecord& record) const {
  const std::optional<Answer> answer = read_answer(record);
  if (answer) write_answer(record, *answer);
  return answer.has_value();
}

fs::path BatchOutput::write_failure(const BatchRecord& record, const std::string& message) const {
  std::string name = record.file.filename();
  if (name.size() > kMaxNameBytes) name = text_digest(name);
  if (record.number > 0) name += fmt::format(".{}", record.number);
  const auto or_null = [](const std::string& text) { return text.empty() ? "null" : json_string(text); };
  fs::path file = failure_folder() / (name + ".error.json");
  make_writable_folder(failure_folder(), "failure records");
  write_file_atomically(file, write_json_record({{"format", std::to_string(kBatchFormat)},
                                                 {"file", json_string(record.file.filename().string())},
                                                 {"place", or_null(record.place)},
                                                 {"id", or_null(record.id)},
                                                 {"error", json_string(message)}}));
  return file;
}

void BatchOutput::remove_failure(const fs::path& file) const {
  ::unlink(file.c_str());
  ::rmdir(failure_folder().c_str());  // if that was the last
}

}  // namespace lockstep
