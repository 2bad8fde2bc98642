#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/json_view.h"
#include "engine/serving/batch/batch_limits.h"

namespace lockstep {

inline constexpr std::string_view kEncodingAdvice = "Save the file as UTF-8, or name its encoding with --encoding.";

struct JsonField {
  std::string name;
  std::string json;  ///< Compact, with text unescaped where JSON allows, and every digit of a number as it was written.
};

/// One object of a file, or what stands where one should.
struct JsonRecord {
  std::vector<JsonField> fields;
  std::string place;  ///< "line 3", "item 3" or "row 3". Empty for the whole file.
  std::optional<std::string> problem;
};

/// Counts the records of a file, and throws bad input once they pass a limit.
class RecordCount {
 public:
  explicit RecordCount(const BatchLimits& limits) : limits_(limits) {}

  void add(const std::string& place, const std::optional<std::string>& problem);
  bool takes_another_problem() const { return unusable_ < limits_.unusable_records; }

 private:
  BatchLimits limits_;
  int64_t records_ = 0;
  int64_t unusable_ = 0;
  std::string first_problem_;
};

/// Reads one object, a list of them, or any number one after another, as in JSON Lines. There a broken line is a record
/// with a problem, and the others are unharmed. Too many records, or too many with a problem, are bad input.
std::vector<JsonRecord> read_json_records(std::string_view text, const BatchLimits& limits = {});

/// The fields of a text that is one object. Any other has none.
std::vector<JsonField> fields_of_object(std::string_view text);

/// A field a line, with a final newline.
std::string write_json_record(const std::vector<JsonField>& fields);

/// On one line, without a newline.
std::string write_json_object(const std::vector<JsonField>& fields);

/// Whether `heading` is `name`, perhaps with other capitals and blanks around it, as in a spreadsheet.
bool is_loosely_named(std::string_view heading, std::string_view name);

/// The field of exactly that name, or else the one that is loosely named so, or else null. Two are bad input.
const JsonField* find_field(const std::vector<JsonField>& fields, std::string_view name);

/// Removes the field, and returns its JSON, or an empty text.
std::string take_field(std::vector<JsonField>& fields, std::string_view name);

/// A converted table writes its gaps as null, NaN or "".
inline bool is_gap(const JsonField& field) {
  return field.json == "null" || field.json == "NaN" || field.json == R"("")";
}

/// Removes the first line and its ending, and returns the line.
std::string_view take_line(std::string_view& text, char ending = '\n');

/// `value` is valid JSON. The result is written as JsonField::json is.
std::string compact_json(std::string_view value);

}  // namespace lockstep
