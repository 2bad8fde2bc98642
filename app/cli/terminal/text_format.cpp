#include "app/cli/terminal/text_format.h"

#include <algorithm>

#include <utf8proc.h>

#include "app/options/output.h"
#include "engine/base/strings.h"
#include "engine/base/unicode/utf8.h"

namespace lockstep::cli {
namespace {

/// The columns that a screen gives it.
size_t width_of(std::string_view text) {
  size_t width = 0;
  utf8::for_each(harmless(text), [&](char32_t code, std::string_view /*bytes*/) {
    width += utf8proc_charwidth(static_cast<utf8proc_int32_t>(code));
  });
  return width;
}

}  // namespace

std::string format_table(const std::vector<std::vector<std::string>>& rows, size_t text_columns) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], width_of(row[column]));
  }
  std::string table;
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - width_of(row[column]), ' ');
      table += column < text_columns ? row[column] + padding : padding + row[column];
      table += "  ";
    }
    table.erase(table.find_last_not_of(' ') + 1);
    table += '\n';
  }
  return table;
}

std::string shell_word(const std::string& word) {
  const bool is_plain = !word.empty() && word.find_first_of(" \t\n'\"\\$`&|;<>()[]{}*?!#~") == std::string::npos;
  return is_plain ? word : "'" + replace_all(word, "'", R"('\'')") + "'";
}

}  // namespace lockstep::cli
