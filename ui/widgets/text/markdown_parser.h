#pragma once

#include <QTextCharFormat>
#include <vector>

namespace lockstep::ui {

/// Pieces of text, each with what it adds to the format around it. Code is marked as having a fixed pitch.
using MarkdownRuns = std::vector<std::pair<QString, QTextCharFormat>>;

struct ParsedMarkdown {
  bool has_code_block = false;
  bool is_quoted = false;
  int heading_level = 0;
  QString marker;  ///< Of a list's item: "•  " or "7. ".
  int table_rows = 0;
  std::vector<MarkdownRuns> cells;  ///< Row by row. The text of anything but a table is one cell.
};

/// Parses a line, or the lines of a table. Links, images, HTML and entities stay as they are written.
ParsedMarkdown parse_markdown(const QString& text);

}  // namespace lockstep::ui
