#include "engine/serving/parameters.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engine/base/excerpt.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr size_t kMaxQuotedBytes = 60;
constexpr size_t kMaxPrompts = 2048;
constexpr size_t kMaxStopBytes = 1024;
constexpr size_t kMaxBiases = 1024;
constexpr double kMaxBias = 100;
constexpr double kMaxTemperature = 100;

std::string quote(const Json& value) { return excerpt(dump_json(value), kMaxQuotedBytes); }

}  // namespace

Parameters::Parameters(const Json& object, std::string path) : object_(object), path_(std::move(path)) {
  if (object.is_object()) return;
  throw ApiError(HttpStatus::BadRequest, "invalid_value",
                 fmt::format("{} must be a JSON object, not {}.", path_.empty() ? "The body" : path_, quote(object)),
                 path_);
}

Parameters::Parameters(const Json& object, JsonView source, std::string path) : Parameters(object, std::move(path)) {
  source_ = source;
}

const Json* Parameters::value(const std::string& name) {
  known_.insert(name);
  const auto found = object_.find(name);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

ApiError Parameters::invalid(const std::string& name, std::string_view expected) const {
  const std::string found = object_.contains(name) ? "not " + quote(object_[name]) : "and is missing";
  return {HttpStatus::BadRequest, "invalid_value", fmt::format("{} must be {}, {}.", path_of(name), expected, found),
          path_of(name)};
}

std::optional<bool> Parameters::flag(const std::string& name) {
  const Json* given = value(name);
  if (given == nullptr) return std::nullopt;
  if (!given->is_boolean()) throw invalid(name, "true or false");
  return given->get<bool>();
}

std::optional<int> Parameters::count(const std::string& name, int least, int most) {
  const Json* given = value(name);
  if (given == nullptr) return std::nullopt;
  const double number = given->is_number() ? given->get<double>() : std::nan("");
  if (number >= least && number <= most && number == std::floor(number)) return static_cast<int>(number);
  throw invalid(name, fmt::format("a whole number from {} to {}", least, most));
}

std::optional<double> Parameters::number(const std::string& name, double least, double most) {
  const Json* given = value(name);
  if (given == nullptr) return std::nullopt;
  if (given->is_number() && given->get<double>() >= least && given->get<double>() <= most) return given->get<double>();
  throw invalid(name, fmt::format("a number from {} to {}", least, most));
}

std::optional<std::string> Parameters::text(const std::string& name) {
  const Json* given = value(name);
  if (given == nullptr) return std::nullopt;
  if (!given->is_string()) throw invalid(name, "a string");
  return given->get<std::string>();
}

std::string Parameters::required_text(const std::string& name) {
  std::optional<std::string> given = text(name);
  if (!given) throw invalid(name, "a string");
  return std::move(*given);
}

std::string Parameters::one_of(const std::string& name, std::initializer_list<std::string_view> words) {
  const Json* given = value(name);
  std::string word = given != nullptr && given->is_string() ? given->get<std::string>() : "";
  if (std::ranges::count(words, word) > 0) return word;
  throw invalid(name, fmt::format(R"({}"{}")", words.size() > 1 ? "one of " : "", fmt::join(words, R"(", ")")));
}

std::optional<JsonView> Parameters::source_of(const std::string& name) const {
  return source_ ? source_->member(name) : std::nullopt;
}

std::string Parameters::source() const { return source_ ? std::string(source_->text()) : dump_json(object_); }

std::string Parameters::source(const std::string& name) const {
  const std::optional<JsonView> member = source_of(name);
  return member ? std::string(member->text()) : dump_json(object_.at(name));
}

std::optional<Parameters> Parameters::object(const std::string& name) {
  const Json* given = value(name);
  if (given == nullptr) return std::nullopt;
  Parameters inner(*given, path_of(name));
  inner.source_ = source_of(name);
  return inner;
}

Parameters Parameters::required_object(const std::string& name) {
  std::optional<Parameters> given = object(name);
  if (!given) throw invalid(name, "a JSON object");
  return std::move(*given);
}

std::vector<Parameters> Parameters::objects(const std::string& name, size_t most) {
  const Json* given = value(name);
  if (given == nullptr) return {};
  if (!given->is_array() || given->size() > most)
    throw invalid(name, fmt::format("a list of at most {} objects", most));
  const std::optional<JsonView> list = source_of(name);
  const std::vector<JsonView> sources = list ? list->elements() : std::vector<JsonView>();
  std::vector<Parameters> items;
  items.reserve(given->size());
  for (size_t at = 0; at < given->size(); ++at) {
    Parameters& item = items.emplace_back((*given)[at], fmt::format("{}[{}]", path_of(name), at));
    if (list) item.source_ = sources[at];
  }
  return items;
}

std::vector<Parameters> Parameters::message_list(const std::string& name, size_t most) {
  const Json* given = value(name);
  if (given != nullptr && given->is_array() && !given->empty() && given->size() <= most) return objects(name, most);
  throw invalid(name, most == kMany ? "a list of messages" : fmt::format("a list of 1 to {} messages", most));
}

std::vector<TokenId> Parameters::token_ids(const std::string& name) {
  const auto is_token = [](const Json& id) { return id.is_number_unsigned() && id.get<uint64_t>() <= kMany; };
  const Json* given = value(name);
  if (given == nullptr) return {};
  if (!given->is_array() || !std::ranges::all_of(*given, is_token)) throw invalid(name, "a list of token ids");
  return given->get<std::vector<TokenId>>();
}

std::vector<std::string> Parameters::texts(const std::string& name) {
  const Json* given = value(name);
  if (given == nullptr) return {};
  if (given->is_string()) return {given->get<std::string>()};
  if (given->is_array() && std::ranges::all_of(*given, &Json::is_string)) return given->get<std::vector<std::string>>();
  throw invalid(name, "a string or a list of strings");
}

std::optional<uint64_t> Parameters::seed(const std::string& name) {
  const Json* given = value(name);
  if (given == nullptr) return std::nullopt;
  if (!given->is_number_integer()) throw invalid(name, "a whole number of at most 64 bits");
  return given->get<uint64_t>();
}

void Parameters::unsupported(const std::string& name, std::initializer_list<const char*> neutral) {
  const Json* given = value(name);
  if (given == nullptr || given->empty()) return;
  if (std::ranges::any_of(neutral, [&](const char* text) { return *given == parse_json(text, name); })) return;
  throw ApiError(HttpStatus::BadRequest, "unsupported_parameter",
                 fmt::format("{} is not supported with the value {}.", path_of(name), quote(*given)), path_of(name));
}

void Parameters::refuse_the_rest() const {
  for (const auto& [name, given] : object_.items()) {
    if (given.is_null() || known_.contains(name)) continue;
    const std::string field = path_of(excerpt(name, kMaxQuotedBytes));
    throw ApiError(HttpStatus::BadRequest, "unsupported_parameter", field + " is not a supported parameter.", field);
  }
}

GenerationOptions read_common_options(Parameters& parameters, Dialect dialect, const std::string& stop_name) {
  GenerationOptions options{.temperature = parameters.number("temperature", 0, kMaxTemperature),
                            .top_k = parameters.count("top_k", -1),
                            .top_p = parameters.number("top_p", 0, 1),
                            .seed = parameters.seed("seed"),
                            .stop = parameters.texts(stop_name),
                            .ignore_eos = parameters.flag("ignore_eos").value_or(false),
                            .dialect = dialect};
  if (options.top_k == -1) options.top_k = 0;  // Some clients spell "off" so.
  std::erase(options.stop, "");                // And some spell "none" so.
  if (std::ranges::any_of(options.stop, [](const std::string& stop) { return stop.size() > kMaxStopBytes; })) {
    throw parameters.invalid(stop_name, fmt::format("strings of at most {} bytes", kMaxStopBytes));
  }
  return options;
}

void read_routing(Parameters& parameters, Work& work) {
  work.model = parameters.text("model");
  work.streams = parameters.flag("stream").value_or(false);
  work.client_salt = parameters.text("cache_salt").value_or("");
}

void ignore_openai_bookkeeping(Parameters& parameters) {
  for (const char* name : {"user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key",
                           "prompt_cache_retention", "prompt_cache_options"}) {
    parameters.ignore(name);
  }
}

std::vector<TokenBias> read_logit_bias(Parameters& parameters) {
  const Json* given = parameters.value("logit_bias");
  if (given == nullptr) return {};
  Parameters entries(*given, "logit_bias");
  if (given->size() > kMaxBiases) throw parameters.invalid("logit_bias", fmt::format("at most {} entries", kMaxBiases));
  std::vector<TokenBias> biases;
  for (const auto& entry : given->items()) {
    const std::optional<int> token = parse_digits(entry.key());
    if (!token) throw parameters.invalid("logit_bias", "an object whose keys are token ids");
    biases.push_back({*token, entries.number(entry.key(), -kMaxBias, kMaxBias).value_or(0)});
  }
  return biases;
}

Work checked_work(std::vector<Prompt> prompts, GenerationOptions options) {
  if (prompts.size() > kMaxPrompts) throw bad_input("A call may have {} prompts, not {}.", kMaxPrompts, prompts.size());
  validate(options);
  return {std::move(prompts), std::move(options)};
}

}  // namespace lockstep
