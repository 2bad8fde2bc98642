#include "engine/serving/verify/recorded_answer.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "engine/base/excerpt.h"
#include "engine/base/unicode/encoding.h"
#include "engine/os/files.h"
#include "engine/serving/batch/batch_prompt.h"
#include "engine/serving/batch/batch_record_options.h"
#include "engine/serving/batch/batch_result.h"
#include "engine/serving/batch/openai_batch.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

template <typename T>
std::optional<T> member_if_any(const Json& object, const char* key) {
  return object.contains(key) ? std::optional(object.at(key).get<T>()) : std::nullopt;
}

RecordedSequence read_sequence(const Json& sequence) {
  RecordedSequence recorded{.stopped = sequence.at("finish_reason") == to_string(FinishReason::Stop),
                            .logits_digest = sequence.at("logits_digest"),
                            .text = member_if_any<std::string>(sequence, "text"),
                            .tokens = member_if_any<std::vector<TokenId>>(sequence, "tokens"),
                            .logprobs = member_if_any<std::vector<double>>(sequence, "logprobs")};
  recorded.length = sequence.contains("generated_length") ? sequence.at("generated_length").get<int>()
                                                          : static_cast<int>(sequence.at("tokens").size());
  return recorded;
}

/// Returns the options that it names.
BatchOptions read_recipe(const Json& recipe, RecordedAnswer& answer) {
  if (recipe.at("format") != kBatchFormat) throw bad_input("It was written by a newer Lockstep.");
  answer.provenance = read_provenance(fields_of_object(dump_json(recipe)));
  return options_of_settings(dump_json(recipe.at("settings")));
}

/// Returns the options that it was made with.
BatchOptions read_generated_line(const std::vector<JsonField>& fields, RecordedAnswer& answer) {
  const Json line = parse_json(write_json_object(fields), "It");
  if (!line.contains("lockstep"))
    throw bad_input("It does not say how it was made. Generate it again with this version.");
  BatchOptions options = read_recipe(line.at("lockstep"), answer);
  answer.first_sequence = line.at("sequence");
  answer.sequences = {read_sequence(line)};
  answer.prompt_length = static_cast<int>(line.at("prompt_tokens").size());
  answer.request = {.prompt = line.at("prompt_tokens").get<std::vector<TokenId>>(),
                    .options = options.generation,
                    .begun = {{answer.first_sequence}},
                    .encodes_chat = options.chat};
  answer.request.options.seed = line.at("seed").get<uint64_t>();
  if (Json scores = optional_member(line, "prompt_logprobs"); !scores.is_null()) {
    scores.erase(0);
    answer.sequences.front().prompt_logprobs = scores.get<std::vector<double>>();
    answer.request.options.prompt_logprobs = 0;
  }
  return options;
}

/// {"request": …, "response": …}, of /v1/chat/completions or /v1/completions. Returns the options of its job.
BatchOptions read_saved_call(const std::vector<JsonField>& fields, RecordedAnswer& answer) try {
  const std::string& source = find_field(fields, "request")->json;
  const Json request = parse_json(source, R"(Its "request")");
  const Json response = parse_json(find_field(fields, "response")->json, R"(Its "response")");
  if (!response.contains("lockstep")) throw bad_input("It does not say how it was made. Call with return_token_ids.");
  const Parameters parameters(request, JsonView(source), "request");
  OpenAiCall call = request.contains("messages") ? read_chat_call(parameters) : read_completion_call(parameters);
  if (call.work.prompts.size() != 1) throw bad_input("Its request has several prompts. Give each a call.");
  call.work.streams = false;
  call.token_ids = true;

  const Json& choices = response.at("choices");
  if (std::ssize(choices) != call.work.choices())
    throw Error(ErrorKind::Fault, "It has more or fewer choices than its request asks for.");
  for (const Json& choice : choices) {
    answer.sequences.push_back({.length = static_cast<int>(choice.at("token_ids").size()),
                                .stopped = choice.at("finish_reason") != to_string(FinishReason::Length),
                                .logits_digest = choice.at("logits_digest"),
                                .tokens = choice.at("token_ids").get<std::vector<TokenId>>()});
  }
  answer.id = string_member(response, "id");
  answer.prompt_length = static_cast<int>(
      answer.prompt_tokens.emplace(choices.at(0).at("prompt_token_ids").get<std::vector<TokenId>>()).size());
  answer.request = {.prompt = call.work.prompts.front(), .options = call.work.options};
  answer.request.options.seed = choices.at(0).at("seed").get<uint64_t>();
  answer.openai = {std::move(call), dump_json(choices)};
  return read_recipe(response.at("lockstep"), answer);
} catch (const ApiError& error) {
  throw bad_input("{}", error.what());
}

void read_responses(const StoredResult& result, const BatchOptions& options, RecordedAnswer& answer) {
  const Json response = Json::parse(result.answer.response);
  if (is_openai_request(options, result.fields)) {
    answer.openai = {read_openai_request(options, result.fields), dump_json(response.at("body").at("choices"))};
    answer.request.options = answer.openai->call.work.options;
    return;
  }
  const Json texts = answer.sequences.size() > 1 ? Json::parse(result.answer.responses) : Json::array({response});
  if (texts.size() != answer.sequences.size() || texts.at(0) != response) {
    throw Error(ErrorKind::Fault, R"(Its "response" and "responses" do not agree.)");
  }
  for (size_t at = 0; at < texts.size(); ++at) answer.sequences[at].text = texts.at(at).get<std::string>();
}

/// Returns the options that it was made with.
BatchOptions read_batch_result(StoredResult result, RecordedAnswer& answer) {
  BatchOptions options = options_of_settings(result.settings);
  answer.id = result.id;
  answer.provenance = read_provenance(result.answer.origin);
  if (const std::string tokens = take_field(result.answer.origin, "prompt_tokens"); !tokens.empty()) {
    answer.prompt_tokens = Json::parse(tokens).get<std::vector<TokenId>>();
  }
  const Json sequences = Json::parse(result.answer.sequences);
  for (const Json& sequence : sequences) answer.sequences.push_back(read_sequence(sequence));
  answer.prompt_length = sequences.at(0).at("prompt_length");
  answer.request = {.prompt = prompt_of_record(options, result.fields, options.system).prompt,
                    .options = options.generation};
  read_responses(result, options, answer);
  answer.request.options.seed = sequences.at(0).value("seed", uint64_t{0});  // A greedy result keeps none.
  answer.request.options.sequences = static_cast<int>(answer.sequences.size());
  return options;
}

/// A sequence that did not stop by itself ends at the same token, whatever limit it had met.
void repeat_cut(RecordedAnswer& answer) {
  for (const RecordedSequence& sequence : answer.sequences) {
    if (!sequence.stopped) answer.request.options.max_new_tokens = sequence.length;
  }
}

/// As JSON, without what may differ between the answers of one job.
std::string job_settings(JobOptions job) {
  job.model.clear();
  return batch_settings({.job = std::move(job)});
}

void merge_job(RecordedAnswers& recorded, JobOptions job, const Provenance& provenance) {
  if (!job.plan.type) job.plan.type = parse_dtype(provenance.dtype);
  if (provenance.device == kCpuProvenance) job.device = DeviceKind::Cpu;
  if (recorded.answers.empty()) recorded.job = job;
  if (!recorded.job.plan.type) recorded.job.plan.type = job.plan.type;
  if (!job.plan.type) job.plan.type = recorded.job.plan.type;
  if (job_settings(job) != job_settings(recorded.job)) {
    throw bad_input("It was made with {}, and the first answer with {}. Verify them apart.", excerpt(job_settings(job)),
                    excerpt(job_settings(recorded.job)));
  }
  recorded.job.plan.engine.special_tokens_in_messages |= job.plan.engine.special_tokens_in_messages;
}

void add_record(RecordedAnswers& recorded, JsonRecord record, RecordedAnswer& answer) {
  if (record.problem) throw bad_input("{}", *record.problem);
  const auto has = [&](const char* name) { return std::ranges::count(record.fields, name, &JsonField::name) > 0; };
  if (is_failure_line(record.fields) || (has("verdict") && !has("lockstep"))) return void(++recorded.skipped);
  BatchOptions options;
  if (has("logits_digest") && !has("response")) {
    options = read_generated_line(record.fields, answer);
  } else if (has("request") && has("response") && !has("lockstep")) {
    options = read_saved_call(record.fields, answer);
  } else if (std::optional<StoredResult> result = to_stored_result(std::move(record.fields), answer.file)) {
    options = read_batch_result(std::move(*result), answer);
  } else {
    throw bad_input("It is neither a batch's result, a line of `generate --json`, nor a request with its response.");
  }
  if (answer.sequences.front().length == 0 && !answer.request.options.prompt_logprobs)
    return void(++recorded.skipped);  // A chat's reply that was stopped at once.
  repeat_cut(answer);
  validate(answer.request.options);
  merge_job(recorded, std::move(options.job), answer.provenance);
  recorded.answers.push_back(std::move(answer));
}

void add_file(RecordedAnswers& recorded, const fs::path& file) {
  constexpr BatchLimits kLimits{.record_levels = kResultLevels};
  for (JsonRecord& record : read_json_records(to_utf8(read_file(file, kLimits.output_bytes)), kLimits)) {
    RecordedAnswer answer{.file = file, .place = record.place};
    try {
      add_record(recorded, std::move(record), answer);
    } catch (const Error& error) {
      throw Error(error.kind(), fmt::format("{}: {}", answer.origin(), error.what()));
    } catch (const Json::exception& error) {
      throw bad_input("{}: It is damaged: {}", answer.origin(), excerpt(error.what()));
    }
  }
}

}  // namespace

std::string RecordedAnswer::origin() const {
  return file.filename().string() + (place.empty() ? "" : ", " + place) +
         (id ? fmt::format(" (id {})", excerpt(to_json_string(*id))) : "");
}

RecordedAnswers read_recorded_answers(const fs::path& path) {
  RecordedAnswers recorded;
  constexpr BatchLimits kLimits{.folder_entries = BatchLimits{}.records};
  for (const auto& [file, stamp] : list_batch_files(path, kLimits).files) {
    if (file == path || file.extension() == ".json") add_file(recorded, file);
  }
  if (recorded.answers.empty()) throw bad_input("{} holds no answer.", path.string());
  return recorded;
}

void adopt_recorded_options(JobOptions& job, const RecordedAnswers& recorded) {
  const JobOptions& made = recorded.job;
  if (job.model.empty() && !made.model.empty()) {
    throw bad_input("No model is given. The answers name {}: add --model with it, or a copy.",
                    excerpt(made.model, 300));
  }
  if (job.lora.empty() && !made.lora.empty()) {
    throw bad_input("The answers were made with the adapter {}. Add --lora with it, or a copy.",
                    excerpt(made.lora, 300));
  }
  if (!job.device) job.device = made.device;
  if (!job.plan.type) job.plan.type = made.plan.type;
  if (!job.plan.context) job.plan.context = made.plan.context;
  job.random_weights |= made.random_weights;
  EngineOptions& engine = job.plan.engine;
  if (engine.quantisation == Quantisation::None) engine.quantisation = made.plan.engine.quantisation;
  engine.fp8_cache |= made.plan.engine.fp8_cache;
  engine.special_tokens_in_messages |= made.plan.engine.special_tokens_in_messages;
}

}  // namespace lockstep
