#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/serving/batch/json_records.h"

/// Spreadsheets and plain text as records whose fields are strings. Lines may end in LF, CR LF or CR.
namespace lockstep {

/// Reads CSV or TSV. The header is the first row that has one of `key_headings`, and it shows the delimiter. Rows above
/// it and empty rows are skipped. A table without a header, or whose quotes leave its rows in doubt, is bad input.
std::vector<JsonRecord> read_table_records(std::string_view text, std::span<const std::string> key_headings,
                                           const BatchLimits& limits = {});

/// Whether the first line is such a header.
bool starts_with_header(std::string_view text, std::span<const std::string> key_headings);

/// A record with one `field` for each line that is not blank, without the blanks around it.
std::vector<JsonRecord> read_line_records(std::string_view text, const std::string& field,
                                          const BatchLimits& limits = {});

}  // namespace lockstep
