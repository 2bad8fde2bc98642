#include "engine/inference/checkpoint/config_reader.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"

namespace lockstep {
namespace {

// Far above any real model, and low enough for sums of a few sizes to stay within an int.
constexpr int kMaxWholeNumber = 1 << 24;
constexpr size_t kMaxListedStrings = 4096;
constexpr size_t kMaxListedBytes = 256;

bool is_blank(const Json& value) {
  if (value.is_object())
    return std::all_of(value.begin(), value.end(), [](const Json& item) { return item.is_null(); });
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

bool means_unset(const Json& value) {
  if (value.is_boolean()) return !value.get<bool>();
  return value.is_number() ? value.get<double>() == -1 : is_blank(value);
}

}  // namespace

ConfigReader::ConfigReader(std::string_view json, std::string file_name)
    : object_(std::make_shared<Json>(parse_settings_json(json, file_name))), file_name_(std::move(file_name)) {
  if (!object_->is_object()) throw bad_input("{} must hold a JSON object.", file_name_);
}

ConfigReader::ConfigReader(std::shared_ptr<const Json> object, std::string file_name)
    : object_(std::move(object)), file_name_(std::move(file_name)) {}

const Json* ConfigReader::find(const char* key) const {
  const auto entry = object_->find(key);
  return entry == object_->end() || is_blank(*entry) ? nullptr : &*entry;
}

const Json* ConfigReader::find_set(const char* key) const {
  const Json* value = find(key);
  return value == nullptr || means_unset(*value) ? nullptr : value;
}

void ConfigReader::reject(const char* key, std::string_view expected) const {
  const Json* value = find(key);
  if (value == nullptr) throw bad_input("{} lacks \"{}\".", file_name_, key);
  throw bad_input("In {}, \"{}\" must be {}, not {}.", file_name_, key, expected, excerpt(dump_json(*value)));
}

void ConfigReader::refuse(const char* key, std::string_view supported) const {
  const auto value = object_->find(key);
  throw bad_input("{} has \"{}\": {}, which Lockstep does not support. It supports {}.", file_name_, key,
                  value != object_->end() ? excerpt(dump_json(*value)) : "null", supported);
}

bool ConfigReader::has(const char* key) const { return find_set(key) != nullptr; }

bool ConfigReader::is_unset(const char* key) const { return object_->contains(key) && !has(key); }

const char* ConfigReader::either(const char* key, const char* alias) const {
  return !has(key) && has(alias) ? alias : key;
}

int ConfigReader::whole_number(const char* key, const Json& value, int minimum) const {
  const auto fits = [&](double given) {
    return given >= minimum && given <= kMaxWholeNumber && given == std::floor(given);
  };
  if (!value.is_number() || !fits(value.get<double>())) {
    reject(key, fmt::format("a whole number from {} to {}", minimum, kMaxWholeNumber));
  }
  return value.get<int>();
}

int ConfigReader::integer(const char* key, int minimum, std::optional<int> fallback) const {
  if (const Json* value = find(key)) return whole_number(key, *value, minimum);
  if (!fallback) reject(key, "given");
  return *fallback;
}

std::optional<int> ConfigReader::optional_size(const char* key) const {
  const std::optional<int> value = count(key);
  return value == 0 ? std::nullopt : value;
}

std::optional<int> ConfigReader::count(const char* key) const {
  return has(key) ? std::optional(integer(key, 0)) : std::nullopt;
}

std::vector<int> ConfigReader::counts_in(const char* key, const Json& list) const {
  std::vector<int> numbers;
  // Iterating over a single value yields that value.
  for (const Json& item : list) {
    if (!means_unset(item)) numbers.push_back(whole_number(key, item, 0));
  }
  return numbers;
}

std::vector<int> ConfigReader::counts(const char* key) const {
  const Json* value = find(key);
  return value != nullptr ? counts_in(key, *value) : std::vector<int>();
}

std::vector<std::vector<int>> ConfigReader::count_lists(const char* key) const {
  std::vector<std::vector<int>> lists;
  const Json* value = find(key);
  if (value == nullptr) return lists;
  for (const Json& item : *value) {
    if (std::vector<int> numbers = counts_in(key, item); !numbers.empty()) lists.push_back(std::move(numbers));
  }
  return lists;
}

double ConfigReader::number(const char* key, std::optional<double> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_number() || value->get<double>() < 0) reject(key, "a number from 0");
  return value->get<double>();
}

std::optional<double> ConfigReader::optional_number(const char* key) const {
  return has(key) ? std::optional(number(key)) : std::nullopt;
}

bool ConfigReader::flag(const char* key, bool fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) reject(key, "true or false");
  return value->get<bool>();
}

std::string ConfigReader::text(const char* key, std::optional<std::string> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *std::move(fallback);
  if (value == nullptr || !value->is_string()) reject(key, "a string");
  return value->get<std::string>();
}

std::vector<std::string> ConfigReader::strings_in(const char* key, const Json& list) const {
  std::vector<std::string> strings;
  for (const Json& item : list) {
    if (item.is_null()) continue;
    if (!item.is_string() || item.get_ref<const std::string&>().size() > kMaxListedBytes) {
      reject(key, fmt::format("a list of strings of up to {} bytes", kMaxListedBytes));
    }
    strings.push_back(item.get<std::string>());
  }
  return strings;
}

std::vector<std::string> ConfigReader::texts(const char* key) const {
  const Json* value = find_set(key);
  return value != nullptr ? strings_in(key, *value) : std::vector<std::string>();
}

std::vector<std::string> ConfigReader::repeated_texts(const char* key) const {
  std::vector<std::string> strings;
  const Json* value = find_set(key);
  if (value == nullptr) return strings;
  for (const Json& group : *value) {
    if (!group.is_array() || group.size() != 2) reject(key, "a list of [[names], repeats]");
    const std::vector<std::string> pattern = strings_in(key, group[0]);
    for (int left = whole_number(key, group[1], 0); left > 0 && !pattern.empty(); --left) {
      if (strings.size() > kMaxListedStrings) reject(key, fmt::format("at most {} names in all", kMaxListedStrings));
      strings.insert(strings.end(), pattern.begin(), pattern.end());
    }
  }
  return strings;
}

std::optional<ConfigReader> ConfigReader::section(const char* key) const {
  const Json* value = find_set(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_object()) reject(key, "an object");
  return ConfigReader(std::shared_ptr<const Json>(object_, value), fmt::format("{}'s \"{}\"", file_name_, key));
}

std::vector<ConfigReader> ConfigReader::sections(const char* key) const {
  std::vector<ConfigReader> members;
  if (const std::optional<ConfigReader> outer = section(key)) {
    for (const auto& [name, member] : outer->object_->items()) {
      if (means_unset(member)) continue;
      if (!member.is_object()) reject(key, "an object of objects");
      members.push_back({{object_, &member}, fmt::format("{}'s \"{}\"", outer->file_name_, excerpt(name))});
    }
  }
  return members;
}

}  // namespace lockstep
