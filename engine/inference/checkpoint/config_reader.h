#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/json.h"

namespace lockstep {

/// Typed access to an object in a model's JSON file. A value of the wrong type, or a missing one without a fallback, is
/// bad input that names file and key.
///
/// Null, "", [], {} and an object of nulls always count as absent. False and -1 are "unset" too, but only for the
/// accessors that may return nothing: one with a fallback refuses them, since the fallback would be a guess.
class ConfigReader {
 public:
  ConfigReader(std::string_view json, std::string file_name);

  /// Whether the key is there, and not unset.
  bool has(const char* key) const;

  /// Whether the key is there, but unset. For the few keys where that means something else than absence.
  bool is_unset(const char* key) const;

  /// Of two names for one setting, the one to read: the first, unless only the second is set.
  const char* either(const char* key, const char* alias) const;

  /// A whole number from `minimum`. It may be written as 4096.0.
  int integer(const char* key, int minimum, std::optional<int> fallback = {}) const;

  /// A whole number from 1.
  int size(const char* key, std::optional<int> fallback = {}) const { return integer(key, 1, fallback); }

  /// The same, for a key that 0 leaves unset too.
  std::optional<int> optional_size(const char* key) const;

  /// A whole number from 0.
  std::optional<int> count(const char* key) const;

  /// One whole number from 0, or a list of them, without its unset items.
  std::vector<int> counts(const char* key) const;

  /// A list of what counts() reads, without its unset items.
  std::vector<std::vector<int>> count_lists(const char* key) const;

  /// A number from 0.
  double number(const char* key, std::optional<double> fallback = {}) const;
  std::optional<double> optional_number(const char* key) const;

  bool flag(const char* key, bool fallback) const;
  std::string text(const char* key, std::optional<std::string> fallback = {}) const;
  std::vector<std::string> texts(const char* key) const;

  /// Expands a list of [[strings], repeats].
  std::vector<std::string> repeated_texts(const char* key) const;

  std::optional<ConfigReader> section(const char* key) const;

  /// The objects that an object holds, whatever their keys.
  std::vector<ConfigReader> sections(const char* key) const;

  /// For a shape that no other accessor reads. Null if the key is absent or unset.
  const Json* find_set(const char* key) const;

  /// Throws, saying that the key's value is not supported.
  [[noreturn]] void refuse(const char* key, std::string_view supported) const;

 private:
  ConfigReader(std::shared_ptr<const Json> object, std::string file_name);

  const Json* find(const char* key) const;
  std::vector<std::string> strings_in(const char* key, const Json& list) const;
  std::vector<int> counts_in(const char* key, const Json& list) const;
  int whole_number(const char* key, const Json& value, int minimum) const;
  [[noreturn]] void reject(const char* key, std::string_view expected) const;

  std::shared_ptr<const Json> object_;
  std::string file_name_;
};

}  // namespace lockstep
