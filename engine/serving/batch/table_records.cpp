#include "engine/serving/batch/table_records.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include <csv.h>
#include <fmt/format.h>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/strings.h"
#include "engine/base/unicode/encoding.h"
#include "engine/base/units.h"

namespace lockstep {
namespace {

constexpr size_t kMaxColumns = 16'384;  // As in Excel.
constexpr int64_t kMaxHeaderRow = 20;
constexpr char kNoCharacter = '\0';  // Checked text never holds it.

struct CsvDialect {
  char delimiter = ',';
  char quote = '"';
  bool trims = false;   ///< Spaces around a cell are no part of it.
  bool strict = false;  ///< A quote must enclose a whole cell.
};

struct CsvRow {
  int64_t number = 1;  ///< As a spreadsheet shows it.
  std::vector<std::string> cells;
};

/// libcsv, a row at a time.
class CsvReader {
 public:
  CsvReader(std::string_view text, const CsvDialect& dialect) : unread_(text) {
    ::csv_init(&parser_, CSV_REPALL_NL | (dialect.strict ? CSV_STRICT | CSV_STRICT_FINI : 0));
    ::csv_set_delim(&parser_, dialect.delimiter);
    ::csv_set_quote(&parser_, dialect.quote);
    ::csv_set_blk_size(&parser_, kChunkBytes);
    if (!dialect.trims) ::csv_set_space_func(&parser_, [](unsigned char /*byte*/) { return 0; });
  }
  CsvReader(const CsvReader&) = delete;
  CsvReader& operator=(const CsvReader&) = delete;
  ~CsvReader() { ::csv_free(&parser_); }

  /// Nothing at the end of the text, or at a misplaced quote.
  std::optional<CsvRow> next() {
    while (rows_.empty() && !ended_) parse_chunk();
    if (rows_.empty()) return std::nullopt;
    CsvRow row = std::move(rows_.front());
    rows_.pop_front();
    return row;
  }

  /// The row with the misplaced quote, if there is one.
  std::optional<int64_t> broken_row() const { return broken_ ? std::optional(open_.number) : std::nullopt; }

 private:
  static constexpr size_t kChunkBytes = size_t{64} << 10;

  void parse_chunk() {
    const std::string_view chunk = unread_.substr(0, kChunkBytes);
    unread_.remove_prefix(chunk.size());
    broken_ = chunk.empty() ? ::csv_fini(&parser_, end_cell, end_row, this) != 0
                            : ::csv_parse(&parser_, chunk.data(), chunk.size(), end_cell, end_row, this) < chunk.size();
    ended_ = broken_ || chunk.empty();
    if (too_wide_) throw bad_input("It has more than the limit of {} columns.", format_count(kMaxColumns));
  }

  static void end_cell(void* text, size_t bytes, void* reader) {
    CsvReader& self = *static_cast<CsvReader*>(reader);
    self.too_wide_ = self.too_wide_ || self.open_.cells.size() == kMaxColumns;
    if (!self.too_wide_) self.open_.cells.emplace_back(std::string_view(static_cast<const char*>(text), bytes));
  }

  static void end_row(int /*terminator*/, void* reader) {
    CsvReader& self = *static_cast<CsvReader*>(reader);
    self.rows_.push_back(std::exchange(self.open_, CsvRow{self.open_.number + 1}));
  }

  csv_parser parser_{};
  std::string_view unread_;
  std::deque<CsvRow> rows_;
  CsvRow open_;
  bool ended_ = false;
  bool broken_ = false;
  bool too_wide_ = false;
};

struct TableHeader {
  CsvRow row;
  CsvDialect dialect;
};

bool is_blank_text(std::string_view text) { return trim_blanks(text).empty(); }

std::optional<CsvRow> find_header_row(std::string_view text, char delimiter, std::span<const std::string> key_headings,
                                      int64_t last_row) {
  const auto is_key = [&](const std::string& cell) {
    return std::ranges::any_of(key_headings, [&](const std::string& key) { return is_loosely_named(cell, key); });
  };
  CsvReader reader(text, {.delimiter = delimiter, .trims = true});
  for (std::optional<CsvRow> row = reader.next(); row && row->number <= last_row; row = reader.next()) {
    if (std::ranges::any_of(row->cells, is_key)) return row;
  }
  return std::nullopt;
}

/// Of the delimiters that give a header, the one that gives the earliest, and then the widest.
std::optional<TableHeader> find_header(std::string_view text, std::span<const std::string> key_headings,
                                       int64_t last_row) {
  const std::string_view start = text.substr(0, kMaxColumns - 1);  // No delimiter makes too many columns of it.
  const auto rank = [](const CsvRow& row) { return std::pair(row.number, -std::ssize(row.cells)); };
  std::optional<TableHeader> best;
  for (const char delimiter : {kNoCharacter, ',', ';', '\t', '|'}) {
    std::optional<CsvRow> row = find_header_row(start, delimiter, key_headings, last_row);
    if (row && (!best || rank(*row) < rank(best->row))) best = {std::move(*row), {.delimiter = delimiter}};
  }
  return best;
}

/// Reads the header again. Spaces after its delimiters show a table that was typed by hand, with such padding in every
/// row; in any other, a prompt keeps the spaces around it.
bool is_padded(std::string_view text, const TableHeader& header) {
  CsvReader reader(text, header.dialect);
  std::optional<CsvRow> row = reader.next();
  while (row && row->number < header.row.number) row = reader.next();
  return row && row->cells.size() > 1 && row->cells[1].starts_with(' ');
}

/// Google Sheets and scripts write TSV without quoting, so that a quote is a character like any other. That reading is
/// safe unless a cell looks as if quoting had made it.
bool may_be_unquoted(std::string_view text, const CsvDialect& dialect) {
  if (dialect.delimiter != '\t' && dialect.delimiter != kNoCharacter) return false;
  const auto looks_quoted = [](const std::string& cell) {
    return cell.starts_with('"') && (std::ranges::count(cell, '"') % 2 == 1 || cell.ends_with('"'));
  };
  CsvReader reader(text, {.delimiter = dialect.delimiter, .quote = kNoCharacter});
  while (const std::optional<CsvRow> row = reader.next()) {
    if (std::ranges::any_of(row->cells, looks_quoted)) return false;
  }
  return true;
}

CsvDialect dialect_of(std::string_view text, const TableHeader& header) {
  CsvDialect dialect{.delimiter = header.dialect.delimiter, .trims = is_padded(text, header), .strict = true};
  CsvReader reader(text, dialect);
  while (reader.next()) continue;
  if (const std::optional<int64_t> row = reader.broken_row()) {
    if (!may_be_unquoted(text, dialect)) {
      throw bad_input(R"(Row {} has a stray or unclosed quote. Put its cell in quotes, and write a quote in it as "".)",
                      *row);
    }
    dialect.quote = kNoCharacter;
  }
  return dialect;
}

std::vector<std::string> column_names(std::vector<std::string> headings) {
  while (!headings.empty() && is_blank_text(headings.back())) headings.pop_back();
  for (size_t column = 0; std::string & heading : headings) {
    ++column;
    heading = is_blank_text(heading) ? fmt::format("column {}", column) : std::string(trim_blanks(heading));
  }
  return headings;
}

JsonRecord record_of_row(CsvRow row, const std::vector<std::string>& names) {
  JsonRecord record{.place = fmt::format("row {}", row.number)};
  while (row.cells.size() > names.size() && is_blank_text(row.cells.back())) row.cells.pop_back();
  if (row.cells.size() > names.size()) {
    record.problem = fmt::format("It has {} cells under {} headings. Put a cell that holds the delimiter in quotes.",
                                 row.cells.size(), names.size());
    return record;
  }
  row.cells.resize(names.size());
  for (size_t at = 0; at < names.size(); ++at) record.fields.push_back({names[at], to_json_string(row.cells[at])});
  return record;
}

/// With LF for every line ending, within cells too.
std::string checked_lines(std::string_view text) {
  if (const std::optional<EncodingProblem> problem = find_encoding_problem(text)) {
    throw bad_input("Line {} {}. {}", problem->line, problem->cause, kEncodingAdvice);
  }
  if (text.ends_with('\x1A')) text.remove_suffix(1);  // DOS's end of file.
  if (is_blank_text(text)) throw bad_input("It is empty.");
  return with_lf_endings(text);
}

}  // namespace

std::vector<JsonRecord> read_table_records(std::string_view text, std::span<const std::string> key_headings,
                                           const BatchLimits& limits) {
  const std::string lines = checked_lines(text);
  const std::optional<TableHeader> header = find_header(lines, key_headings, kMaxHeaderRow);
  if (!header) {
    throw bad_input(R"(It has no column "{}". Its first row is: {}. Name the column with --prompt-field.)",
                    key_headings.front(), excerpt(std::string_view(lines).substr(0, lines.find('\n'))));
  }
  std::vector<JsonRecord> records;
  RecordCount count(limits);
  std::vector<std::string> headings;
  std::vector<std::string> names;
  int64_t row_bytes = 0;  // Every record has all the names, however few cells its row has.
  CsvReader reader(lines, dialect_of(lines, *header));
  while (std::optional<CsvRow> row = reader.next()) {
    if (row->number == header->row.number) {
      names = column_names(headings = row->cells);
      for (const std::string& name : names) row_bytes += static_cast<int64_t>(sizeof(JsonField) + name.size());
    }
    // Files that were joined repeat the header.
    if (names.empty() || row->cells == headings || std::ranges::all_of(row->cells, is_blank_text)) continue;
    const JsonRecord& record = records.emplace_back(record_of_row(std::move(*row), names));
    count.add(record.place, record.problem);
    if (std::ssize(records) * row_bytes > limits.output_bytes) {
      throw bad_input("Its cells would take more than the limit of {}. Split it.", format_bytes(limits.output_bytes));
    }
  }
  return records;
}

bool starts_with_header(std::string_view text, std::span<const std::string> key_headings) {
  return find_header(text, key_headings, 1).has_value();
}

std::vector<JsonRecord> read_line_records(std::string_view text, const std::string& field, const BatchLimits& limits) {
  const std::string lines = checked_lines(text);
  std::vector<JsonRecord> records;
  RecordCount count(limits);
  std::string_view unread = lines;
  for (int64_t number = 1; !unread.empty(); ++number) {
    const std::string_view line = take_line(unread);
    if (is_blank_text(line)) continue;
    records.push_back({{{field, to_json_string(trim_blanks(line))}}, fmt::format("line {}", number)});
    count.add(records.back().place, std::nullopt);
  }
  return records;
}

}  // namespace lockstep
