#include "engine/serving/batch/batch_input.h"

#include <algorithm>

#include <nlohmann/json.hpp>
#include <sys/stat.h>
#include <xxhash.h>

#include "engine/base/error.h"
#include "engine/base/json.h"
#include "engine/base/strings.h"
#include "engine/base/unicode/encoding.h"
#include "engine/base/units.h"
#include "engine/os/files.h"
#include "engine/serving/batch/batch_prompt.h"
#include "engine/serving/batch/batch_record_options.h"
#include "engine/serving/batch/openai_batch.h"
#include "engine/serving/batch/table_records.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxRecordIdBytes = 4096;

std::string extension_of(const fs::path& file) { return ascii_lowercase(file.extension().string()); }

std::optional<InputFormat> format_by_name(const fs::path& file) {
  // Notepad adds ".txt" unasked.
  const std::string extension = extension_of(extension_of(file) == ".txt" ? file.stem() : file);
  if (extension == ".json" || extension == ".jsonl" || extension == ".ndjson") return InputFormat::JsonValues;
  if (extension == ".csv" || extension == ".tsv") return InputFormat::Table;
  return std::nullopt;
}

bool starts_like_json_record(std::string_view text) {
  text = trim_blanks(text);
  if (text.starts_with('[')) text = trim_blanks(text.substr(1));
  return text.starts_with('{') && trim_blanks(text.substr(1)).starts_with('"');
}

InputFormat format_of(const fs::path& file, std::string_view text, const BatchOptions& options) {
  if (options.input_format) return *options.input_format;
  if (const std::optional<InputFormat> named = format_by_name(file)) return *named;
  if (extension_of(file) != ".txt" || starts_like_json_record(text)) return InputFormat::JsonValues;
  // Excel saves tab-separated tables as ".txt".
  return starts_with_header(text, prompt_field_names(options)) ? InputFormat::Table : InputFormat::Lines;
}

std::vector<JsonRecord> parse_batch_file(const fs::path& file, const BatchOptions& options, const BatchLimits& limits) {
  constexpr std::array<std::string_view, 5> kBinaryTables{".xlsx", ".xls", ".ods", ".numbers", ".parquet"};
  if (std::ranges::count(kBinaryTables, extension_of(file)) > 0) {
    throw bad_input("{} files are not read. Save it as CSV in UTF-8.", extension_of(file));
  }
  const std::string text = to_utf8(read_file(file, limits.file_bytes), options.encoding);
  const InputFormat format = format_of(file, text, options);
  if (format == InputFormat::JsonValues) return read_json_records(text, limits);
  const std::vector<std::string> names = prompt_field_names(options);
  return format == InputFormat::Table ? read_table_records(text, names, limits)
                                      : read_line_records(text, names.front(), limits);
}

const JsonField* find_id_field(const std::vector<JsonField>& fields, const BatchOptions& options) {
  const auto given = [&](std::string_view name) {
    const JsonField* field = find_field(fields, name);
    return field == nullptr || is_gap(*field) ? nullptr : field;
  };
  if (options.id_field) {
    if (const JsonField* named = given(*options.id_field)) return named;
    throw bad_input(R"(It has no "{}".)", *options.id_field);
  }
  const JsonField* id = is_openai_request(options, fields) ? nullptr : given("id");
  return id != nullptr ? id : given("custom_id");
}

std::string id_of_record(const BatchRecord& record, const BatchOptions& options) {
  if (const JsonField* field = find_id_field(record.fields, options)) {
    if (field->json.size() > kMaxRecordIdBytes) {
      throw bad_input("Its id is longer than the limit of {}.", format_bytes(kMaxRecordIdBytes));
    }
    return field->json.starts_with('"') ? parse_json(field->json, "The id").get<std::string>() : field->json;
  }
  if (record.file == options.input) return std::to_string(std::max<int64_t>(record.number, 1));
  // The name goes through JSON as it will in a result, where bytes that are not UTF-8 change.
  const auto stem = Json::parse(to_json_string(record.file.stem().string())).get<std::string>();
  return record.number == 0 ? stem : fmt::format("{}-{}", stem, record.number);
}

void interpret(BatchRecord& record, const BatchOptions& options, int64_t max_bytes) {
  try {
    record.id = id_of_record(record, options);
    const std::string whole = write_json_record(record.fields);
    if (std::ssize(whole) > max_bytes) throw bad_input("It is longer than the limit of {}.", format_bytes(max_bytes));
    record.digest = text_digest(whole);
    const RecordOptions own = options_of_record(options, record.fields);
    record.prompt_digest = prompt_of_record(options, record.fields, own.system).digest;
    validate(own.generation);
  } catch (const Error& error) {
    record.problem = error.what();
  }
}

std::vector<BatchRecord> interpret_all(const fs::path& file, const BatchOptions& options, const BatchLimits& limits) {
  std::vector<BatchRecord> records;
  RecordCount count(limits);
  for (auto& [fields, place, problem] : parse_batch_file(file, options, limits)) {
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
    return interpret_all(file, options, limits);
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
    if (format_by_name(file) && (entry->is_regular_file(dangling) || dangling)) {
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
