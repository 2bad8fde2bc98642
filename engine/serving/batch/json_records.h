#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/serving/batch/batch_limits.h"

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

/// A field a line, with a final newline.
std::string write_json_record(const std::vector<JsonField>& fields);

std::string json_string(std::string_view text);

}  // namespace lockstep
