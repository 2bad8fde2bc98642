#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/error.h"

namespace lockstep::gguf {

/// Numbered as in the file.
enum class ValueType : uint8_t { U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64 };

/// Of a number or a Bool.
size_t value_bytes(ValueType type);

/// A file's keys and values. Values are decoded when asked for, since most readers have no use for a vocabulary. An
/// absent key gives nothing, and a value of the wrong type is bad input that names file and key.
class Metadata {
 public:
  /// Where a value, or the elements of an array, lie in the header.
  struct Value {
    ValueType type;
    size_t count;
    size_t offset;
  };
  using Values = std::map<std::string, Value, std::less<>>;

  /// Every value must lie within `header`.
  Metadata(std::string file, std::string header, Values values);

  const std::string& file() const { return file_; }
  const std::string& header() const { return header_; }

  bool has(std::string_view key) const { return values_.contains(key); }

  /// The length of an array. 0 if the key is absent.
  size_t count(std::string_view key) const;

  /// Finite. An array with a value for each layer counts as one number, if all are equal. A float32 becomes the
  /// shortest decimal that it stands for.
  std::optional<double> number(std::string_view key) const;

  /// A whole number from 0 that an int holds.
  std::optional<int> integer(std::string_view key) const;

  std::optional<bool> flag(std::string_view key) const;
  std::vector<double> numbers(std::string_view key) const;

  /// Valid UTF-8, which lasts as long as this object.
  std::optional<std::string_view> text(std::string_view key) const;
  std::vector<std::string_view> texts(std::string_view key) const;

  /// Says that the key `fault`, such as "is missing".
  [[nodiscard]] Error damaged(std::string_view key, std::string_view fault) const;

  /// Quotes the key's value, and says what is `supported` instead.
  [[nodiscard]] Error unsupported(std::string_view key, std::string_view supported) const;

 private:
  std::string file_;
  std::string header_;
  Values values_;
};

}  // namespace lockstep::gguf
