#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/json.h"

namespace lockstep {

/// Typed access to an object in a model's JSON file. A null counts as absent. A value of the wrong type, or a missing
/// one without a fallback, is bad input that names file and key.
class ConfigReader {
 public:
  ConfigReader(std::string_view json, std::string file_name);

  bool has(const char* key) const;

  /// For the few keys where a null means something else than absence.
  bool is_null(const char* key) const;

  /// A whole number from 1.
  int size(const char* key, std::optional<int> fallback = {}) const;

  /// A whole number from 0.
  std::optional<int> count(const char* key) const;

  /// One whole number from 0, or a list of them.
  std::vector<int> counts(const char* key) const;

  double number(const char* key, std::optional<double> fallback = {}) const;
  bool flag(const char* key, bool fallback) const;
  std::string text(const char* key, std::optional<std::string> fallback = {}) const;
  std::vector<std::string> texts(const char* key) const;

  /// Expands a list of [[strings], repeats].
  std::vector<std::string> repeated_texts(const char* key) const;

  std::optional<ConfigReader> section(const char* key) const;

  /// Throws, saying that the key's value is not supported.
  [[noreturn]] void refuse(const char* key, std::string_view supported) const;

 private:
  ConfigReader(std::shared_ptr<const Json> object, std::string file_name);

  const Json* find(const char* key) const;
  std::vector<std::string> strings_in(const char* key, const Json& list) const;
  int whole_number(const char* key, const Json& value, int minimum) const;
  [[noreturn]] void reject(const char* key, std::string_view expected) const;

  std::shared_ptr<const Json> object_;
  std::string file_name_;
};

}  // namespace lockstep
