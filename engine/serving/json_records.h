#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

struct JsonField {
  std::string name;
  std::string json;  ///< Compact, with text unescaped where JSON allows, and every digit of a number as it was written.
};

/// One object of a file, or what stands where one should.
struct JsonRecord {
  std::vector<JsonField> fields;
  std::string place;  ///< "line 3" or "item 3". Empty for the whole file.
  std::optional<std::string> problem;
};

/// Reads one object, a list of them, or any number one after another, as in JSON Lines. There a broken line is a record
/// with a problem, and the others are unharmed.
std::vector<JsonRecord> read_json_records(std::string_view text);

/// A field a line, with a final newline.
std::string write_json_record(const std::vector<JsonField>& fields);

std::string json_string(std::string_view text);

}  // namespace lockstep
