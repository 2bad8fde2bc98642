#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep {

/// A value inside a JSON text. Unlike a Json it keeps the order of keys and the spelling of numbers, both of which a
/// model sees. Each method takes time in proportion to the value's text.
class JsonView {
 public:
  /// parse_json() must accept `text`, which must outlive this and all its parts.
  explicit JsonView(std::string_view text);

  /// Whatever parse_json() refuses is bad input that names `source`.
  static JsonView checked(std::string_view text, std::string_view source);

  std::string_view text() const { return text_; }
  bool is_object() const { return text_.starts_with('{'); }
  bool is_array() const { return text_.starts_with('['); }
  bool is_string() const { return text_.starts_with('"'); }

  /// What a string spells.
  std::string string() const;

  /// These are empty for a value of another kind.
  std::vector<JsonView> elements() const;
  std::vector<std::pair<std::string, JsonView>> members() const;

  /// Of members with one name, the last.
  std::optional<JsonView> member(std::string_view name) const;

 private:
  std::vector<JsonView> items() const;

  std::string_view text_;
};

/// The text as a JSON string.
std::string to_json_string(std::string_view text);

/// Writes a JSON object whose keys keep their order.
class JsonObjectWriter {
 public:
  /// `json` is the text of a value.
  JsonObjectWriter& add(std::string_view name, std::string_view json);

  std::string text() const { return "{" + members_ + "}"; }

 private:
  std::string members_;
};

}  // namespace lockstep
