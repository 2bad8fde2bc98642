#include "engine/serving/batch/batch_result.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/json.h"
#include "engine/os/files.h"
#include "engine/serving/batch/batch_record_options.h"
#include "engine/serving/batch/openai_batch.h"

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

/// Throws a Json::exception for what is missing or of another type.
StoredResult parse_result(std::vector<JsonField> fields, std::vector<JsonField> about) {
  StoredResult result{
      .answer = {.response = take_field(fields, "response"), .sequences = take_field(about, "sequences")},
      .settings = take_field(about, "settings"),
      .prompt_digest = Json::parse(take_field(about, "prompt_digest")).get<std::string>(),
      .input_digest = Json::parse(take_field(about, "input_digest")).get<std::string>()};
  const Json sequences = Json::parse(result.answer.sequences);
  result.truncation = truncation_of(sequences, Json::parse(result.settings));
  // Otherwise a field of that name is the record's own.
  const bool has_responses = sequences.size() > 1 && result.answer.response.starts_with('"');
  if (has_responses) result.answer.responses = take_field(fields, "responses");
  result.fields = std::move(fields);
  for (JsonField& field : fields_of_object(take_field(about, "displaced"))) result.fields.push_back(std::move(field));
  result.answer.origin = std::move(about);
  for (const auto& [name, json] : result.answer.origin) {
    if (name == "id") result.id = Json::parse(json).get<std::string>();
  }
  return result;
}

Json sequence_details(const SequenceFinished& sequence, const GenerationOptions& options, SequenceRoom room) {
  Json details{{"finish_reason", to_string(sequence.reason)},
               {"prompt_length", sequence.prompt_tokens.size()},
               {"generated_length", sequence.tokens.size()},
               {"logits_digest", fmt::format("{:016x}", sequence.logits_digest)},
               {"tokens", sequence.tokens}};
  if (sequence.reason == FinishReason::Length) details["cut_by"] = cause_of_cut(sequence, options, room);
  if (sequence.sampled) details["seed"] = sequence.seed;  // Otherwise equal runs would give unequal files.
  return details;
}

std::vector<JsonField> failure_place_fields(const BatchRecord& record) {
  const auto or_null = [](const std::string& text) { return text.empty() ? "null" : to_json_string(text); };
  return {{"format", std::to_string(kBatchFormat)},
          {"file", to_json_string(record.file.filename().string())},
          {"place", or_null(record.place)},
          {"id", or_null(record.id)}};
}

constexpr auto kProvenanceKeys = std::to_array<std::pair<const char*, std::string Provenance::*>>({
    {"model_digest", &Provenance::model_digest},
    {"build", &Provenance::build},
    {"device", &Provenance::device},
    {"dtype", &Provenance::dtype},
});

}  // namespace

std::vector<JsonField> provenance_fields(const Provenance& provenance) {
  std::vector<JsonField> fields;
  for (const auto& [key, member] : kProvenanceKeys) {
    if (!(provenance.*member).empty()) fields.push_back({key, to_json_string(provenance.*member)});
  }
  return fields;
}

Provenance read_provenance(const std::vector<JsonField>& fields) {
  Provenance provenance;
  for (const auto& [key, member] : kProvenanceKeys) {
    const auto field = std::ranges::find(fields, key, &JsonField::name);
    if (field != fields.end() && field->json.starts_with('"')) provenance.*member = Json::parse(field->json);
  }
  return provenance;
}

BatchAnswer to_batch_answer(const BatchRecord& record, const BatchOptions& options,
                            const std::vector<SequenceFinished>& sequences, const AnsweringJob& job) {
  const RecordOptions own = options_of_record(options, record.fields);
  Json texts;
  Json details;
  for (const SequenceFinished& sequence : sequences) {
    texts.push_back(sequence.text);
    details.push_back(sequence_details(sequence, own.generation, job.room));
  }
  BatchAnswer answer{.sequences = dump_json(details), .origin = provenance_fields(job.provenance)};
  if (is_openai_request(options, record.fields)) {
    answer.response = openai_response(read_openai_request(options, record.fields), sequences, options.job.model,
                                      text_digest(record.id));
  } else {
    answer.response = dump_json(texts.front());
    if (texts.size() > 1) answer.responses = dump_json(texts);
  }
  answer.origin.push_back({"id", to_json_string(record.id)});
  // A template may hold the date, so the messages alone do not settle them.
  if (own.chat) answer.origin.push_back({"prompt_tokens", dump_json(sequences.front().prompt_tokens)});
  return answer;
}

std::vector<JsonField> result_fields(const BatchRecord& record, const BatchAnswer& answer,
                                     const std::string& settings) {
  std::vector<JsonField> fields;
  std::vector<JsonField> displaced;
  for (const JsonField& field : record.fields) {
    const bool is_ours = field.name == "response" || field.name == "lockstep" ||
                         (field.name == "responses" && !answer.responses.empty());
    (is_ours ? displaced : fields).push_back(field);
  }
  fields.push_back({"response", answer.response});
  if (!answer.responses.empty()) fields.push_back({"responses", answer.responses});
  if (answer.response.starts_with('{')) {  // The rest of a line of OpenAI's.
    for (const JsonField& field :
         {JsonField{"id", to_json_string("batch_req_" + text_digest(record.id))}, {"error", "null"}}) {
      if (std::ranges::count(fields, field.name, &JsonField::name) == 0) fields.push_back(field);
    }
  }
  std::vector<JsonField> about{{"format", std::to_string(kBatchFormat)},
                               {"sequences", answer.sequences},
                               {"settings", settings},
                               {"prompt_digest", to_json_string(record.prompt_digest)},
                               {"input_digest", to_json_string(record.digest)}};
  about.insert(about.end(), answer.origin.begin(), answer.origin.end());
  if (!displaced.empty()) about.push_back({"displaced", write_json_object(displaced)});
  fields.push_back({"lockstep", write_json_object(about)});
  return fields;
}

std::optional<StoredResult> to_stored_result(std::vector<JsonField> fields, const std::filesystem::path& file) {
  std::vector<JsonField> about = fields_of_object(take_field(fields, "lockstep"));
  try {
    if (const Json format = Json::parse(take_field(about, "format")); format.is_number() && format > kBatchFormat) {
      throw bad_input("{} was written by a newer Lockstep, in format {}. Move it away to answer again.", file.string(),
                      dump_json(format));
    }
    StoredResult result = parse_result(std::move(fields), std::move(about));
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
  std::vector<JsonField> fields = failure_place_fields(record);
  fields.push_back({"error", to_json_string(message)});
  return write_json_record(fields);
}

std::string format_failure_line(const BatchRecord& record, const std::string& message) {
  std::vector<JsonField> fields = record.fields;
  std::erase_if(fields, [](const JsonField& field) {
    return field.name == "response" || field.name == "error" || field.name == "lockstep";
  });
  fields.push_back({"response", "null"});
  fields.push_back({"error", dump_json({{"code", "failed"}, {"message", message}})});
  fields.push_back({"lockstep", write_json_object(failure_place_fields(record))});
  return write_json_object(fields);
}

bool is_failure_line(std::vector<JsonField> fields) {
  std::vector<JsonField> about = fields_of_object(take_field(fields, "lockstep"));
  return take_field(fields, "response") == "null" && !take_field(about, "place").empty();
}

}  // namespace lockstep
