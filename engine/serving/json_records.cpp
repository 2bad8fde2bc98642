#include "engine/serving/json_records.h"

#include <algorithm>
#include <array>
#include <sstream>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/json.h"
#include "engine/base/units.h"
#include "engine/cluster/words.h"
#include "engine/text/utf8.h"

namespace lockstep {
namespace {

/// Python writes NaN and Infinity, which the parser refuses. It gets these numbers instead, which nobody writes.
constexpr std::array<std::pair<std::string_view, std::string_view>, 2> kStandIns{
    {{"NaN", "0E1"}, {"Infinity", "0E000001"}}};
constexpr std::string_view kBeforeValue = ":,[- \t\r\n";
constexpr std::string_view kAfterValue = ",]} \t\r\n";

std::string with_stand_ins(std::string_view original) {
  std::string text(original);
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') in_string = !in_string;
    if (text[at] == '\\') ++at;
    if (in_string || at == 0 || at >= text.size() || kBeforeValue.find(text[at - 1]) == std::string_view::npos)
      continue;
    for (const auto& [word, number] : kStandIns) {
      if (!original.substr(at).starts_with(word)) continue;
      if (original.substr(at + word.size(), 1).find_first_of(kAfterValue) == 0) text.replace(at, word.size(), number);
    }
  }
  return text;
}

/// Builds the records of one value from the parser's events. A tree of values would round long numbers.
class RecordBuilder final : public nlohmann::json_sax<Json> {
 public:
  RecordBuilder(const BatchLimits& limits, RecordCount& count) : max_depth_(limits.record_levels), count_(count) {}

  std::vector<JsonRecord> records;
  std::string error;

  bool null() override { return write("null"); }
  bool boolean(bool value) override { return write(value ? "true" : "false"); }
  bool number_integer(number_integer_t value) override { return write(std::to_string(value)); }
  bool number_unsigned(number_unsigned_t value) override { return write(std::to_string(value)); }
  bool number_float(number_float_t /*value*/, const string_t& digits) override {
    const size_t sign = digits.starts_with('-') ? 1 : 0;
    for (const auto& [word, number] : kStandIns) {
      if (digits.substr(sign) == number) return write(digits.substr(0, sign).append(word));
    }
    return write(replace_all(digits, ",", "."));  // The parser has put in the locale's decimal point.
  }
  bool string(string_t& value) override { return write(json_string(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open("{"); }
  bool end_object() override { return close('}'); }
  bool end_array() override { return close(']'); }

  bool start_array(size_t /*size*/) override {
    if (depth_ > 0 || in_list_) return open("[");
    in_list_ = true;
    return true;
  }

  bool key(string_t& name) override {
    if (depth_ > 1) return write(json_string(name) + ':');
    records.back().fields.push_back({name});
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& exception) override {
    const std::string_view cause = exception.what();  // "[json.exception.…] what happened"
    error = cause.substr(cause.find("] ") + 2, 300);
    return false;
  }

 private:
  bool write(const std::string& token) {
    if (depth_ == 0) {
      records.push_back({.place = in_list_ ? fmt::format("item {}", records.size() + 1) : ""});
      if (token != "{") records.back().problem = R"(It is not an object like {"id": 1, "prompt": "…"}.)";
      count_.add(records.back().place, records.back().problem);
    } else if (!records.back().fields.empty()) {
      std::string& json = records.back().fields.back().json;
      if (!json.empty() && !json.ends_with('[') && !json.ends_with('{') && !json.ends_with(':')) json += ',';
      json += token;
    }
    return true;
  }

  bool open(const std::string& bracket) {
    write(bracket);
    if (++depth_ == max_depth_ + 1) {
      records.back().problem = fmt::format("It nests deeper than the limit of {} levels.", max_depth_);
    }
    return true;
  }

  bool close(char bracket) {
    if (depth_ > 0 && --depth_ > 0 && !records.back().fields.empty()) records.back().fields.back().json += bracket;
    return true;
  }

  int max_depth_;
  RecordCount& count_;
  int depth_ = 0;  ///< Within the current record.
  bool in_list_ = false;
};

JsonRecord broken(std::string_view text, std::string_view error) {
  if (utf8::find_invalid(text))
    return {.problem = "It is not UTF-8. Save it so, or name its encoding with --encoding."};
  return {.problem = fmt::format("It is not valid JSON: {}", error)};
}

void append(std::vector<JsonRecord>& records, std::vector<JsonRecord> more, int64_t line) {
  for (JsonRecord& record : more) {
    record.place = fmt::format("line {}{}{}", line, record.place.empty() ? "" : ", ", record.place);
    records.push_back(std::move(record));
  }
}

/// Values one after another, however they are spread over lines. Returns the error, if there is one.
std::optional<std::string> read_values(std::string_view text, const BatchLimits& limits,
                                       std::vector<JsonRecord>& records) {
  RecordCount count(limits);
  std::istringstream stream(with_stand_ins(text));
  int64_t line = 1;
  for (size_t counted = 0; !(stream >> std::ws).eof();) {
    const auto start = static_cast<size_t>(stream.tellg());
    line += std::ranges::count(text.substr(counted, start - counted), '\n');
    counted = start;
    RecordBuilder builder(limits, count);
    if (!Json::sax_parse(stream, &builder, Json::input_format_t::json, /*strict=*/false)) return builder.error;
    if (records.empty() && (stream >> std::ws).eof()) {
      records = std::move(builder.records);
    } else {
      append(records, std::move(builder.records), line);
    }
  }
  return std::nullopt;
}

/// Nothing unless some line is a whole object, and not an indented part of a larger one.
std::vector<JsonRecord> read_lines(std::string_view text, const BatchLimits& limits) {
  const char ending = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  std::vector<JsonRecord> records;
  RecordCount count(limits);
  bool is_json_lines = false;
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find(ending));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (trim_blanks(line).empty()) continue;
    std::vector<JsonRecord> found;
    const std::optional<std::string> error = read_values(line, limits, found);
    if (error) found = {broken(line, replace_all(*error, "line 1, ", ""))};
    is_json_lines = is_json_lines || (!error && line.starts_with('{'));
    size_t counted = records.size();
    append(records, std::move(found), number);
    for (; counted < records.size(); ++counted) {
      if (!is_json_lines && !count.takes_another_problem()) return {};
      count.add(records[counted].place, records[counted].problem);
    }
  }
  if (!is_json_lines) records.clear();
  return records;
}

}  // namespace

void RecordCount::add(const std::string& place, const std::optional<std::string>& problem) {
  if (++records_ > limits_.records) {
    throw bad_input("It has more than the limit of {} records.", format_count(limits_.records));
  }
  if (!problem) return;
  if (!takes_another_problem()) {
    throw bad_input("More than {} of its records cannot be used, so none is. The first{}",
                    format_count(limits_.unusable_records), first_problem_);
  }
  if (unusable_++ == 0) first_problem_ = fmt::format("{}: {}", place.empty() ? "" : " is " + place, *problem);
}

std::vector<JsonRecord> read_json_records(std::string_view text, const BatchLimits& limits) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  text = text.substr(0, text.find_last_not_of(" \t\r\n\x1A") + 1);  // The last is DOS's end of file.
  if (text.empty()) return {{.problem = "It is empty."}};
  std::vector<JsonRecord> records;
  const std::optional<std::string> error = read_values(text, limits, records);
  if (!error) return records;
  records = read_lines(text, limits);
  if (records.empty()) records.push_back(broken(text, *error));
  return records;
}

std::string write_json_record(const std::vector<JsonField>& fields) {
  std::string text = "{";
  for (const auto& [name, json] : fields) {
    text += fmt::format("{}\n  {}: {}", text.size() > 1 ? "," : "", json_string(name), json);
  }
  return text + "\n}\n";
}

std::string json_string(std::string_view text) { return dump_json(Json(text)); }

}  // namespace lockstep
