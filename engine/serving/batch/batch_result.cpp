#include "engine/serving/batch/batch_result.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/json.h"
#include "engine/os/files.h"

namespace lockstep {
namespace {

constexpr const char* kCutByLimit = "length_limit";
constexpr const char* kCutByContext = "context";
constexpr const char* kCutByLoweredContext = "lowered_context";

const char* cause_of_cut(const SequenceFinished& sequence, const GenerationOptions& options, SequenceRoom room) {
  const int64_t length = std::ssize(sequence.prompt_tokens) + std::ssize(sequence.tokens);
  const bool has_all_it_asked = options.max_new_tokens ? std::ssize(sequence.tokens) >= *options.max_new_tokens
                                                       : options.max_length && length >= *options.max_length;
  if (has_all_it_asked || length < room.actual) return kCutByLimit;
  return length < room.wanted ? kCutByLoweredContext : kCutByContext;
}

/// For a sequence without "cut_by", which Lockstep 0.1.0 wrote. Its default length was always the same, where a chat
/// may now fill the context.
bool ended_short_of_its_limit(const Json& settings, int generated, int64_t length) {
  constexpr int kFormerNewTokens = 256;
  if (length == settings.value("context", 0)) return false;
  if (settings.contains("max_length") && !settings.contains("max_new_tokens")) return length < settings["max_length"];
  if (settings.contains("max_new_tokens")) return generated < settings["max_new_tokens"];
  return generated < kFormerNewTokens || settings.value("chat", false);
}

Truncation truncation_of(const Json& sequences, const Json& settings) {
  Truncation truncation;
  for (const Json& sequence : sequences) {
    if (sequence.at("finish_reason") != to_string(FinishReason::Length)) continue;
    truncation.truncated = true;
    const int generated = sequence.at("generated_length").get<int>();
    const int64_t length = int64_t{sequence.at("prompt_length").get<int>()} + generated;
    const bool lowered = sequence.contains("cut_by") ? sequence["cut_by"] == kCutByLoweredContext
                                                     : ended_short_of_its_limit(settings, generated, length);
    if (lowered) truncation.lowered_room = static_cast<int>(length);
  }
  return truncation;
}

/// None unless the text is one object.
std::vector<JsonField> fields_of_object(std::string_view text) {
  constexpr BatchLimits kOneResult{.records = 1, .record_levels = 64};
  try {
    std::vector<JsonRecord> records = read_json_records(text, kOneResult);
    if (records.size() == 1 && records.front().place.empty()) return std::move(records.front().fields);
  } catch (const Error&) {  // There are several.
  }
  return {};
}

/// Removes the field, and returns its JSON, or an empty text.
std::string take_field(std::vector<JsonField>& fields, std::string_view name) {
  const auto found = std::ranges::find(fields, name, &JsonField::name);
  if (found == fields.end()) return "";
  std::string json = std::move(found->json);
  fields.erase(found);
  return json;
}

/// Throws a Json::exception for what is missing or of another type.
StoredResult to_stored_result(std::vector<JsonField> fields, std::vector<JsonField> about) {
  StoredResult result{.answer = {.response = take_field(fields, "response"),
                                 .sequences = take_field(about, "sequences"),
                                 .model_digest = take_field(about, "model_digest")},
                      .settings = take_field(about, "settings"),
                      .prompt_digest = Json::parse(take_field(about, "prompt_digest")).get<std::string>(),
                      .input_digest = Json::parse(take_field(about, "input_digest")).get<std::string>()};
  const Json sequences = Json::parse(result.answer.sequences);
  result.truncation = truncation_of(sequences, Json::parse(result.settings));
  if (sequences.size() > 1) result.answer.responses = take_field(fields, "responses");  // Else it is the record's own.
  result.fields = std::move(fields);
  for (JsonField& field : fields_of_object(take_field(about, "displaced"))) result.fields.push_back(std::move(field));
  return result;
}

}  // namespace

BatchAnswer to_batch_answer(const std::vector<SequenceFinished>& sequences, const GenerationOptions& options,
                            const AnsweringJob& job) {
  Json texts;
  Json details;
  for (const SequenceFinished& sequence : sequences) {
    Json detail{{"finish_reason", to_string(sequence.reason)},
                {"prompt_length", sequence.prompt_tokens.size()},
                {"generated_length", sequence.tokens.size()},
                {"logits_digest", fmt::format("{:016x}", sequence.logits_digest)}};
    if (sequence.reason == FinishReason::Length) detail["cut_by"] = cause_of_cut(sequence, options, job.room);
    if (sequence.sampled) detail["seed"] = sequence.seed;  // Otherwise equal runs would give unequal files.
    texts.push_back(sequence.text);
    details.push_back(std::move(detail));
  }
  return {dump_json(texts.front()), texts.size() > 1 ? dump_json(texts) : "", dump_json(details),
          job.model_digest.empty() ? "" : json_string(job.model_digest)};
}

std::string format_result(const BatchRecord& record, const BatchAnswer& answer, const std::string& settings) {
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
  std::string about =
      fmt::format(R"("format":{},"sequences":{},"settings":{},"prompt_digest":"{}","input_digest":"{}")", kBatchFormat,
                  answer.sequences, settings, text_digest(record.prompt), record.digest);
  if (!answer.model_digest.empty()) about += R"(,"model_digest":)" + answer.model_digest;
  if (!displaced.empty()) about += R"(,"displaced":{)" + displaced + "}";
  fields.push_back({"lockstep", "{" + about + "}"});
  return write_json_record(fields);
}

std::optional<StoredResult> read_result(const std::filesystem::path& file) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(file, absent)) return std::nullopt;
  std::vector<JsonField> fields = fields_of_object(read_file(file));
  std::vector<JsonField> about = fields_of_object(take_field(fields, "lockstep"));
  try {
    if (const Json format = Json::parse(take_field(about, "format")); format.is_number() && format > kBatchFormat) {
      throw bad_input("{} was written by a newer Lockstep, in format {}. Move it away to answer again.", file.string(),
                      dump_json(format));
    }
    StoredResult result = to_stored_result(std::move(fields), std::move(about));
    if (result.answer.response.empty()) return std::nullopt;
    return result;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

bool is_failure_record(const std::filesystem::path& file) {
  constexpr size_t kMaxFailureBytes = size_t{1} << 20;
  constexpr std::array<std::string_view, 5> kKeys{"format", "file", "place", "id", "error"};
  if (std::error_code absent; !std::filesystem::is_regular_file(std::filesystem::symlink_status(file, absent))) {
    return false;
  }
  try {
    std::vector<JsonField> fields = fields_of_object(read_file(file, kMaxFailureBytes));
    return std::ranges::all_of(kKeys, [&](std::string_view key) { return !take_field(fields, key).empty(); });
  } catch (const Error&) {
    return false;
  }
}

std::string format_failure(const BatchRecord& record, const std::string& message) {
  const auto or_null = [](const std::string& text) { return text.empty() ? "null" : json_string(text); };
  return write_json_record({{"format", std::to_string(kBatchFormat)},
                            {"file", json_string(record.file.filename().string())},
                            {"place", or_null(record.place)},
                            {"id", or_null(record.id)},
                            {"error", json_string(message)}});
}

}  // namespace lockstep
