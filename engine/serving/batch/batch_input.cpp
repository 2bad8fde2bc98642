#include "engine/serving/batch/batch_input.h"

#include <algorithm>

#include <nlohmann/json.hpp>
#include <sys/stat.h>
#include <xxhash.h>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/json.h"
#include "engine/base/strings.h"
#include "engine/base/unicode/encoding.h"
#include "engine/base/units.h"
#include "engine/os/files.h"
#include "engine/serving/batch/batch_record_options.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxIdBytes = 200;  // File names have 255, and a draft's ending needs some.

/// The field's JSON. Its name may have capitals and blanks, as a spreadsheet's heading would.
const std::string& field_of(const std::vector<JsonField>& fields, std::string_view name) {
  const bool has_exact = std::ranges::count(fields, name, &JsonField::name) > 0;
  const auto matches = [&](const JsonField& field) {
    return has_exact ? field.name == name : ascii_lowercase(trim_blanks(field.name)) == name;
  };
  const auto count = std::ranges::count_if(fields, matches);
  if (count != 1) throw bad_input(R"(It has {} "{}".)", count == 0 ? "no" : "more than one", name);
  return std::ranges::find_if(fields, matches)->json;
}

std::string read_id(const std::string& json) {
  if (json.starts_with('"')) return parse_json(json, "The id").get<std::string>();
  if (json.find_first_of("-0123456789") == 0) return json;
  throw bad_input(R"(Its "id" must be a string or a number, not {}.)", excerpt(json, 60));
}

void check_id(const std::string& id) {
  const auto is_unsafe = [](char byte) { return is_control_byte(byte) || byte == '/' || byte == '\\'; };
  if (id.empty() || id.size() > kMaxIdBytes || id.starts_with('.') || std::ranges::any_of(id, is_unsafe)) {
    throw bad_input(
        "The id {} is no safe file name. An id has 1 to {} bytes, no slash, backslash or control character, and "
        "no dot at its start.",
        excerpt(json_string(id), 60), kMaxIdBytes);
  }
}

void interpret(BatchRecord& record, const BatchOptions& options, int64_t max_bytes) {
  try {
    record.id = read_id(field_of(record.fields, "id"));
    check_id(record.id);
    const std::string whole = write_json_record(record.fields);
    if (std::ssize(whole) > max_bytes) throw bad_input("It is longer than the limit of {}.", format_bytes(max_bytes));
    const std::string& prompt = field_of(record.fields, "prompt");
    if (!prompt.starts_with('"')) throw bad_input(R"(Its "prompt" must be a string, not {}.)", excerpt(prompt, 60));
    record.prompt = parse_json(prompt, "The prompt").get<std::string>();
    record.digest = text_digest(whole);
    validate(options_of_record(options, record.fields).generation);
  } catch (const Error& error) {
    record.problem = error.what();
  }
}

bool has_input_name(const fs::path& file) {
  std::string name = ascii_lowercase(file.filename().string());
  if (name.ends_with(".txt")) name.erase(name.rfind('.'));  // Notepad adds it unasked.
  return name.ends_with(".json") || name.ends_with(".jsonl") || name.ends_with(".ndjson");
}

std::vector<BatchRecord> interpret_all(const fs::path& file, std::string_view text, const BatchOptions& options,
                                       const BatchLimits& limits) {
  std::vector<BatchRecord> records;
  RecordCount count(limits);
  for (auto& [fields, place, problem] : read_json_records(text, limits)) {
    BatchRecord record{.file = file,
                       .number = place.empty() ? 0 : std::ssize(records) + 1,
                       .place = std::move(place),
                       .problem = std::move(problem),
                       .fields = std::move(fields)};
    if (!record.problem) interpret(record, options, limits.record_bytes);
    count.add(record.place, record.problem);
    records.push_back(std::move(record));
  }
  return records;
}

}  // namespace

std::vector<BatchRecord> read_batch_file(const fs::path& file, const BatchOptions& options, const BatchLimits& limits) {
  try {
    const std::string text = to_utf8(read_file(file, limits.file_bytes), options.encoding);
    return interpret_all(file, text, options, limits);
  } catch (const Error& error) {
    return {{.file = file, .problem = error.what()}};
  }
}

FileStamp stamp_of(const fs::path& file) {
  struct stat status{};
  // A pipe can be read only once, so it never counts as changed.
  if (::stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return {static_cast<int64_t>(status.st_ino), status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

BatchListing list_batch_files(const fs::path& input, const BatchLimits& limits) {
  std::error_code error;
  const fs::file_status status = fs::status(input, error);
  if (!error && !fs::is_directory(status)) return {{{input, stamp_of(input)}}};
  BatchListing listing;
  int64_t entries = 0;
  for (fs::directory_iterator entry(input, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (++entries > limits.folder_entries) {
      throw bad_input("{} has more than the limit of {} entries. Put the prompts into JSON Lines files.",
                      fs::absolute(input).string(), format_count(limits.folder_entries));
    }
    const fs::path& file = entry->path();
    if (file.filename().string().starts_with('.')) continue;
    std::error_code dangling;  // Such a link counts, so that its failure is recorded.
    if (has_input_name(file) && (entry->is_regular_file(dangling) || dangling)) {
      listing.files[file] = stamp_of(file);
    } else {
      listing.skipped.push_back(file.filename());
    }
  }
  if (error) throw bad_input("Cannot read the input {}: {}.", fs::absolute(input).string(), error.message());
  return listing;
}

std::string text_digest(std::string_view text) { return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size())); }

}  // namespace lockstep
