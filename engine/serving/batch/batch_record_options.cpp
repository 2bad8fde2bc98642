#include "engine/serving/batch/batch_record_options.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/base/strings.h"
#include "engine/serving/batch/batch_prompt.h"
#include "engine/serving/batch/openai_batch.h"
#include "engine/serving/output_format.h"

namespace lockstep {
namespace {

/// Reads the field `name`, which is set.
using SettingReader = void (*)(Parameters& given, const std::string& name, RecordOptions& options);

struct KnownSetting {
  std::string_view names;  ///< Synonyms, with spaces between them.
  SettingReader read;
};

template <auto Member, int Least>
void read_count_setting(Parameters& given, const std::string& name, RecordOptions& options) {
  options.generation.*Member = given.count(name, Least).value();
}

/// validate() knows the ranges.
template <auto Member>
void read_number_setting(Parameters& given, const std::string& name, RecordOptions& options) {
  const Json& value = *given.value(name);
  if (!value.is_number()) throw given.invalid(name, "a number");
  options.generation.*Member = value.get<double>();
}

/// The batch's number of new tokens would win over it.
template <auto Length, auto NewTokens, int Least>
void read_total_length(Parameters& given, const std::string& name, RecordOptions& options) {
  options.generation.*Length = given.count(name, Least);
  (options.generation.*NewTokens).reset();
}

void read_top_k_setting(Parameters& given, const std::string& name, RecordOptions& options) {
  options.generation.top_k = std::max(given.count(name, -1).value(), 0);  // Both spell "off".
}

void read_seed_setting(Parameters& given, const std::string& name, RecordOptions& options) {
  options.generation.seed = given.seed(name);
}

void read_stop_setting(Parameters& given, const std::string& name, RecordOptions& options) {
  options.generation.stop = given.texts(name);
  std::erase(options.generation.stop, "");
}

void read_eos_setting(Parameters& given, const std::string& name, RecordOptions& options) {
  const Json& value = *given.value(name);
  const Json ids = value.is_array() ? value : Json::array({value});
  const auto is_token = [](const Json& id) { return id.is_number_integer() && id >= 0 && id <= Parameters::kMany; };
  if (!std::ranges::all_of(ids, is_token)) throw given.invalid(name, "a token id or a list of them");
  options.generation.eos_tokens = ids.get<std::vector<TokenId>>();
}

void read_ignore_eos_setting(Parameters& given, const std::string& name, RecordOptions& options) {
  options.generation.ignore_eos = given.flag(name).value();
}

void read_bias_setting(Parameters& given, const std::string& /*name*/, RecordOptions& options) {
  options.generation.logit_bias = read_logit_bias(given);
}

void read_do_sample_setting(Parameters& given, const std::string& name, RecordOptions& options) {
  if (!given.flag(name).value()) {
    options.generation.temperature = 0;
  } else if (options.generation.temperature.value_or(0) == 0) {
    throw bad_input(R"({} needs a "temperature" above 0.)", name);
  }
}

void read_system_setting(Parameters& given, const std::string& name, RecordOptions& options) {
  options.system = given.text(name);
}

void read_format_setting(Parameters& given, const std::string& /*name*/, RecordOptions& options) {
  options.generation.format = read_output_format(given).value_or(options.generation.format);
}

// For what a batch lacks. Each passes only the values that change nothing.
void refuse_if_set(Parameters& given, const std::string& name, RecordOptions& /*options*/) {
  given.unsupported(name, {"false", "0"});
}
void refuse_unless_one(Parameters& given, const std::string& name, RecordOptions& /*options*/) {
  given.unsupported(name, {"1"});
}
void refuse_unless_true(Parameters& given, const std::string& name, RecordOptions& /*options*/) {
  given.unsupported(name, {"true"});
}
void refuse_unless_optional(Parameters& given, const std::string& name, RecordOptions& /*options*/) {
  given.unsupported(name, {R"("none")", R"("auto")"});
}
void refuse_always(Parameters& given, const std::string& name, RecordOptions& /*options*/) { given.unsupported(name); }
void refuse_nested_settings(Parameters& given, const std::string& name, RecordOptions& /*options*/);

/// They are read in this order, so a later one has the last word.
constexpr auto kHonouredSettings = std::to_array<KnownSetting>({
    {"max_length", read_total_length<&GenerationOptions::max_length, &GenerationOptions::max_new_tokens, 1>},
    {"min_length", read_total_length<&GenerationOptions::min_length, &GenerationOptions::min_new_tokens, 0>},
    {"max_tokens max_new_tokens max_completion_tokens max_output_tokens",
     read_count_setting<&GenerationOptions::max_new_tokens, 1>},
    {"min_tokens min_new_tokens", read_count_setting<&GenerationOptions::min_new_tokens, 0>},
    {"n num_return_sequences", read_count_setting<&GenerationOptions::sequences, 1>},
    {"temperature", read_number_setting<&GenerationOptions::temperature>},
    {"do_sample", read_do_sample_setting},
    {"top_k", read_top_k_setting},
    {"top_p", read_number_setting<&GenerationOptions::top_p>},
    {"min_p", read_number_setting<&GenerationOptions::min_p>},
    {"repetition_penalty repeat_penalty", read_number_setting<&GenerationOptions::repetition_penalty>},
    {"presence_penalty", read_number_setting<&GenerationOptions::presence_penalty>},
    {"frequency_penalty", read_number_setting<&GenerationOptions::frequency_penalty>},
    {"logit_bias", read_bias_setting},
    {"seed", read_seed_setting},
    {"stop stop_sequences stop_strings", read_stop_setting},
    {"eos_token_id", read_eos_setting},
    {"ignore_eos", read_ignore_eos_setting},
    {"system system_prompt system_message system_instruction", read_system_setting},
    {"response_format", read_format_setting},
    {"structured_outputs", read_format_setting},
    {"guided_json", read_format_setting},
    {"guided_regex", read_format_setting},
    {"guided_choice", read_format_setting},
});

constexpr auto kRefusedSettings = std::to_array<KnownSetting>({
    {"tools functions suffix echo return_full_text use_beam_search no_repeat_ngram_size penalty_alpha top_a "
     "mirostat epsilon_cutoff eta_cutoff bad_words bad_words_ids suppress_tokens begin_suppress_tokens sequence_bias "
     "allowed_token_ids stop_token_ids include_stop_str_in_output truncate_prompt_tokens json_schema grammar "
     "guided_grammar chat_template chat_template_kwargs continue_final_message",
     refuse_if_set},
    {"num_beams best_of length_penalty typical_p", refuse_unless_one},
    {"add_generation_prompt skip_special_tokens", refuse_unless_true},
    {"tool_choice function_call", refuse_unless_optional},
    {"enable_thinking reasoning_effort add_special_tokens num_predict n_predict max_gen_toks", refuse_always},
    {"sampling_params generation_config generation_kwargs gen_kwargs parameters options body extra_body",
     refuse_nested_settings},
});

/// "Max Tokens", "max-tokens" and "maxTokens" are all "maxtokens".
std::string folded_name(std::string_view name) {
  std::string folded = ascii_lowercase(name);
  std::erase_if(folded, [](char letter) { return letter == '_' || letter == '-' || letter == ' '; });
  return folded;
}

struct SettingName {
  std::string name;  ///< As the tables spell it.
  size_t turn = 0;   ///< Synonyms share one.
  SettingReader read = nullptr;
};

/// Null for a field that is the user's data.
const SettingName* find_setting(std::string_view field) {
  static const std::map<std::string, SettingName> kNames = [] {
    std::map<std::string, SettingName> names;
    size_t turn = 0;
    for (const auto& [synonyms, read] : kHonouredSettings) {
      for (const std::string_view name : split_at(synonyms, ' '))
        names[folded_name(name)] = {std::string(name), turn, read};
      ++turn;
    }
    for (const auto& [others, read] : kRefusedSettings) {
      for (const std::string_view name : split_at(others, ' '))
        names[folded_name(name)] = {std::string(name), turn++, read};
    }
    return names;
  }();
  const auto found = kNames.find(folded_name(field));
  return found == kNames.end() ? nullptr : &found->second;
}

void refuse_nested_settings(Parameters& given, const std::string& name, RecordOptions& /*options*/) {
  const Json& value = *given.value(name);
  if (!value.is_object()) return;
  for (const auto& entry : value.items()) {
    const SettingName* inner = find_setting(entry.key());
    // The choices of a question may be lettered up to N.
    if (inner == nullptr || entry.value().is_null() || (inner->name == "n" && !entry.value().is_number())) continue;
    throw bad_input("{}.{} is not read there. Move it to the top of the record.", name, inner->name);
  }
}

/// A converted table writes whole numbers as 7.0, and perhaps every cell as a string.
std::optional<Json> value_of_setting(const JsonField& field, const SettingName& setting) {
  constexpr double kLargestExact = 0x1p53;
  constexpr size_t kMaxCellBytes = 40;
  if (is_gap(field)) return std::nullopt;
  Json value = parse_settings_json(field.json, to_json_string(field.name));
  if (setting.name == "response_format" && value == "text") value = {{"type", "text"}};
  const bool takes_text =
      setting.read == read_stop_setting || setting.read == read_system_setting || setting.read == read_format_setting;
  if (value.is_string() && !takes_text && field.json.size() <= kMaxCellBytes) {
    Json cell = Json::parse(ascii_lowercase(value.get<std::string>()), nullptr, /*allow_exceptions=*/false);
    if (cell.is_number() || cell.is_boolean()) value = std::move(cell);
  }
  const double number = value.is_number_float() ? value.get<double>() : kLargestExact;
  if (std::abs(number) < kLargestExact && number == std::floor(number)) value = static_cast<int64_t>(number);
  return std::optional<Json>(std::in_place, std::move(value));
}

}  // namespace

RecordOptions options_of_record(const BatchOptions& batch, const std::vector<JsonField>& fields) {
  if (is_openai_request(batch, fields)) {
    OpenAiCall call = read_openai_request(batch, fields);
    return {std::move(call.work.options), call.is_chat ? batch.system : std::nullopt, call.is_chat};
  }
  const JsonField* prompt = find_prompt_field(batch, fields);
  const JsonField* id = batch.id_field ? find_field(fields, *batch.id_field) : nullptr;
  Json values = Json::object();
  JsonObjectWriter formats;  // A schema's properties keep their order.
  std::map<size_t, const SettingName*> turns;
  for (const JsonField& field : fields) {
    const SettingName* setting = find_setting(field.name);
    if (setting == nullptr || &field == prompt || &field == id) continue;
    std::optional<Json> value = value_of_setting(field, *setting);
    if (!value) continue;
    const auto [earlier, is_first] = turns.emplace(setting->turn, setting);
    if (is_first) {
      values[setting->name] = std::move(*value);
      if (setting->read == read_format_setting) formats.add(setting->name, field.json);
    } else if (values[earlier->second->name] != *value) {
      throw bad_input("It gives both {} and {}, with different values.", earlier->second->name, setting->name);
    }
  }
  RecordOptions options{batch.generation, batch.system, batch.chat || (prompt != nullptr && holds_messages(*prompt))};
  try {
    const std::string source = formats.text();
    Parameters given(values, JsonView(source));
    for (const auto& [turn, setting] : turns) setting->read(given, setting->name, options);
  } catch (const ApiError& error) {
    throw bad_input("{} If that field is only data, rename it.", error.what());
  }
  if (options.system && !batch.system && !options.chat) {
    throw bad_input(R"(Its "system" message needs --chat. If that field is only data, rename it.)");
  }
  return options;
}

}  // namespace lockstep
