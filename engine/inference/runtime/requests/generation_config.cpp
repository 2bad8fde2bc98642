#include "engine/inference/runtime/requests/generation_config.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/inference/checkpoint/config_reader.h"
#include "engine/inference/checkpoint/gguf/config.h"
#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/os/files.h"
#include "engine/os/model_files.h"

namespace lockstep {
namespace {

/// What transformers once saved for a model that gave no length.
constexpr int kUnsetMaxLength = 20;

struct UnsupportedKey {
  const char* name;
  double neutral = 0;  ///< Like 0, this value turns it off.
};

// Those that matter only to beam search, such as length_penalty, go with num_beams.
constexpr std::array<UnsupportedKey, 19> kUnsupportedKeys{{
    {"num_beams", 1},
    {"num_return_sequences", 1},
    {"typical_p", 1},
    {"guidance_scale", 1},
    {"encoder_repetition_penalty", 1},
    {"encoder_no_repeat_ngram_size"},
    {"epsilon_cutoff"},
    {"eta_cutoff"},
    {"top_h"},
    {"penalty_alpha"},
    {"dola_layers"},
    {"sequence_bias"},
    {"force_words_ids"},
    {"constraints"},
    {"forced_decoder_ids"},
    {"exponential_decay_length_penalty"},
    {"watermarking_config"},
    {"token_healing"},
    {"max_time"},
}};

/// A pipe in the folder is read too: a rank that waits for one gets a verdict that names it.
ConfigReader read_config(const std::filesystem::path& file) {
  const bool is_pipe = std::filesystem::is_fifo(std::filesystem::symlink_status(file));
  return {is_pipe ? read_file(file, kMaxConfigBytes) : read_model_file(file, kMaxConfigBytes), file.filename()};
}

Sampling read_sampling(const ConfigReader& json) {
  const auto number = [&](const char* key, double fallback) { return json.optional_number(key).value_or(fallback); };
  const Sampling sampling{json.has("do_sample") && json.flag("do_sample", false) ? number("temperature", 1) : 0,
                          json.count("top_k").value_or(0), number("top_p", 1), number("min_p", 0),
                          number("repetition_penalty", 0) == 0 ? 1 : number("repetition_penalty", 1)};
  if (sampling.top_p > 1) json.refuse("top_p", "values up to 1");
  if (sampling.min_p > 1) json.refuse("min_p", "values up to 1");
  return sampling;
}

std::vector<TokenId> read_tokens(const ConfigReader& json, const char* key, int vocabulary) {
  std::vector<TokenId> tokens = json.counts(key);
  std::erase_if(tokens, [&](TokenId token) { return token >= vocabulary; });
  return tokens;
}

std::vector<std::string> read_stop_strings(const ConfigReader& json) {
  const Json* value = json.find_set("stop_strings");
  return value != nullptr && value->is_string() ? std::vector{value->get<std::string>()} : json.texts("stop_strings");
}

void read_rules(const ConfigReader& json, int vocabulary, GenerationConfig& config) {
  config.suppressed = read_tokens(json, "suppress_tokens", vocabulary);
  TokenRules& rules = config.rules;
  rules.vocabulary = vocabulary;
  for (std::vector<TokenId>& word : json.count_lists("bad_words_ids")) {
    if (word.empty() || word.back() >= vocabulary) continue;
    if (word.size() > 1) {
      rules.bad_words.push_back(std::move(word));
    } else if (std::ranges::count(config.eos_tokens, word.back()) == 0) {
      config.suppressed.push_back(word.back());
    }
  }
  rules.begin_suppressed = read_tokens(json, "begin_suppress_tokens", vocabulary);
  rules.no_repeat_ngram_size = json.count("no_repeat_ngram_size").value_or(0);
  for (const TokenId token : read_tokens(json, "forced_bos_token_id", vocabulary)) rules.forced_bos = token;
  rules.forced_eos = read_tokens(json, "forced_eos_token_id", vocabulary);
}

std::vector<const char*> unsupported_keys(const ConfigReader& json) {
  std::vector<const char*> names;
  for (const auto& [name, neutral] : kUnsupportedKeys) {
    const Json* value = json.find_set(name);
    if (value != nullptr && *value != 0 && *value != neutral) names.push_back(name);
  }
  return names;
}

}  // namespace

GenerationConfig read_generation_config(const std::filesystem::path& model_folder, int vocabulary) {
  const ConfigReader model = gguf::is_gguf(model_folder)
                                 ? ConfigReader(gguf::read_config(model_folder), model_folder.filename())
                                 : read_config(model_folder / "config.json");
  const bool has_own_file = is_listed(model_folder / "generation_config.json");
  const char* file_name = has_own_file ? "generation_config.json" : "config.json";
  const ConfigReader json = has_own_file ? read_config(model_folder / file_name) : model;

  GenerationConfig config{.sampling = read_sampling(json),
                          .max_new_tokens = json.optional_size("max_new_tokens"),
                          .max_length = json.optional_size("max_length"),
                          .min_new_tokens = json.optional_size("min_new_tokens"),
                          .min_length = json.optional_size("min_length"),
                          .eos_tokens = read_tokens(model, "eos_token_id", vocabulary),
                          .stop = read_stop_strings(json)};
  if (config.max_length == kUnsetMaxLength) config.max_length.reset();
  if (const std::optional<ConfigReader> text = model.section("text_config")) {
    std::ranges::copy(read_tokens(*text, "eos_token_id", vocabulary), back_inserter(config.eos_tokens));
  }
  if (has_own_file) std::ranges::copy(read_tokens(json, "eos_token_id", vocabulary), back_inserter(config.eos_tokens));
  read_rules(json, vocabulary, config);
  if (const std::vector<const char*> names = unsupported_keys(json); !names.empty()) {
    config.notes.push_back(
        fmt::format("The model's {} sets {}, which Lockstep does not apply, so transformers would "
                    "give other answers.",
                    file_name, fmt::join(names, ", ")));
  }
  return config;
}

}  // namespace lockstep
