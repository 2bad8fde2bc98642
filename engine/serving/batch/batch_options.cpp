#include "engine/serving/batch/batch_options.h"

#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/serving/batch/batch_record_options.h"
#include "engine/serving/output_format.h"

namespace lockstep {

std::string batch_settings(const BatchOptions& options, const std::vector<JsonField>& fields) {
  const RecordOptions own = options_of_record(options, fields);
  Json settings{{"model", options.job.model}};
  const auto note = [&](const char* name, const auto& value) {
    if (value) settings[name] = *value;
  };
  const auto note_unless = [&]<typename T>(const char* name, const T& value, const T& usual = {}) {
    if (value != usual) settings[name] = value;
  };
  const GenerationOptions& generation = own.generation;
  if (options.job.plan.type) settings["dtype"] = to_string(*options.job.plan.type);
  note("context", options.job.plan.context);
  note_unless("lora", options.job.lora);
  note_unless("random_weights", options.job.random_weights);
  if (const Quantisation weights = options.job.plan.engine.quantisation; weights != Quantisation::None) {
    settings[fmt::format("{}_weights", to_string(weights))] = true;
  }
  note_unless("chat", own.chat);
  note("prompt_field", options.prompt_field);
  note_unless("fp8_cache", options.job.plan.engine.fp8_cache);
  note_unless("special_tokens_in_messages", own.chat && options.job.plan.engine.special_tokens_in_messages);
  note("system", own.system);
  note("max_new_tokens", generation.max_new_tokens);
  note("max_length", generation.max_length);
  note("min_new_tokens", generation.min_new_tokens);
  note("min_length", generation.min_length);
  note("temperature", generation.temperature);
  note("top_k", generation.top_k);
  note("top_p", generation.top_p);
  note("min_p", generation.min_p);
  note("repetition_penalty", generation.repetition_penalty);
  note_unless("presence_penalty", generation.presence_penalty);
  note_unless("frequency_penalty", generation.frequency_penalty);
  for (const TokenBias& entry : generation.logit_bias) settings["logit_bias"][std::to_string(entry.token)] = entry.bias;
  note("seed", generation.seed);
  note_unless("num_return_sequences", generation.sequences, 1);
  note_unless("stop", generation.stop);
  note_unless("eos_token_id", generation.eos_tokens);
  note_unless("ignore_eos", generation.ignore_eos);
  if (generation.format.kind != OutputFormat::Kind::Text)
    settings["structured_outputs"] = structured_outputs_json(generation.format);
  return dump_json(settings);
}

BatchOptions options_of_settings(std::string_view settings) {
  const Json given = Json::parse(settings);
  BatchOptions options{.job = {.model = given.value("model", ""),
                               .random_weights = given.value("random_weights", false),
                               .lora = given.value("lora", "")},
                       .chat = given.value("chat", false),
                       .system = string_member(given, "system")};
  // The names of the options for generation are among those that a record may have.
  options.generation = options_of_record(options, fields_of_object(settings)).generation;
  options.prompt_field = string_member(given, "prompt_field");
  PlanOptions& plan = options.job.plan;
  plan.type = parse_dtype(given.value("dtype", ""));
  if (given.contains("context")) plan.context = given["context"].get<int>();
  for (const Quantisation weights : {Quantisation::Int8, Quantisation::Int4, Quantisation::Fp8}) {
    if (given.value(fmt::format("{}_weights", to_string(weights)), false)) plan.engine.quantisation = weights;
  }
  plan.engine.fp8_cache = given.value("fp8_cache", false);
  plan.engine.special_tokens_in_messages = given.value("special_tokens_in_messages", false);
  return options;
}

}  // namespace lockstep
