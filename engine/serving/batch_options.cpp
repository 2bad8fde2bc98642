#include "engine/serving/batch_options.h"

#include <set>

#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/serving/batch_input.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// A checkpoint that is saved again in the same folder is another model. Only this computer's copy can be seen.
std::string digest_of_files(const fs::path& folder) {
  std::set<std::string> lines;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    if (!entry.is_regular_file(unreadable) || entry.path().extension() == ".md") continue;
    lines.insert(fmt::format("{} {} {}\n", entry.path().filename().string(), entry.file_size(unreadable),
                             entry.last_write_time(unreadable).time_since_epoch().count()));
  }
  std::string listing;
  for (const std::string& line : lines) listing += line;
  return text_digest(listing);
}

}  // namespace

std::string batch_settings(const BatchOptions& options) {
  Json settings{{"model", options.job.model}};
  if (std::error_code absent; fs::is_directory(options.job.model, absent)) {
    settings["model"] = fs::canonical(options.job.model).string();
    settings["model_files"] = digest_of_files(options.job.model);
  }
  const auto note = [&](const char* name, const auto& value) {
    if (value) settings[name] = *value;
  };
  const auto note_unless = [&]<typename T>(const char* name, const T& value, const T& usual = {}) {
    if (value != usual) settings[name] = value;
  };
  const GenerationOptions& generation = options.generation;
  if (options.job.plan.type) settings["dtype"] = to_string(*options.job.plan.type);
  note("context", options.job.plan.context);
  note_unless("random_weights", options.job.random_weights);
  note_unless("int8_weights", options.job.plan.engine.int8_weights);
  note_unless("chat", options.chat);
  note("max_new_tokens", generation.max_new_tokens);
  note("max_length", generation.max_length);
  note("min_new_tokens", generation.min_new_tokens);
  note("min_length", generation.min_length);
  note("temperature", generation.temperature);
  note("top_k", generation.top_k);
  note("top_p", generation.top_p);
  note("min_p", generation.min_p);
  note("repetition_penalty", generation.repetition_penalty);
  note("seed", generation.seed);
  note_unless("num_return_sequences", generation.sequences, 1);
  note_unless("stop", generation.stop);
  note_unless("eos_token_id", generation.end_tokens);
  note_unless("ignore_eos", generation.ignore_end_tokens);
  return dump_json(settings);
}

}  // namespace lockstep
