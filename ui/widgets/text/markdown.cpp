#include "ui/widgets/text/markdown.h"

#include <QFontMetricsF>
#include <QTextDocument>
#include <QTextTable>
#include <algorithm>
#include <utility>

#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

constexpr int kParagraphGap = 8;
constexpr int kCodePadding = 8;

/// A paragraph is laid out anew whenever it grows, so an endless one is cut.
constexpr qsizetype kLongestLine = 3000;
constexpr qsizetype kMostTableRows = 60;
constexpr qsizetype kMostTableColumns = 16;

bool is_table_row(const QString& line) { return line.trimmed().startsWith('|'); }

QTextCharFormat as_code(QTextCharFormat format) {
  format.setFontFamilies({code_font().family()});
  format.setFontPointSize(code_font().pointSizeF());
  return format;
}

/// Where the line that starts at `begin` ends, or -1 if it may still grow.
qsizetype line_end(const QString& text, qsizetype begin) {
  const QStringView reach = QStringView(text).mid(begin, kLongestLine + 1);
  if (const qsizetype end = reach.indexOf('\n'); end >= 0) return begin + end;
  if (reach.size() <= kLongestLine) return -1;
  const qsizetype space = reach.lastIndexOf(' ');
  const qsizetype cut = begin + (space > 0 ? space : kLongestLine);
  return text[cut].isLowSurrogate() ? cut - 1 : cut;
}

}  // namespace

void rule_rows(QTextTable& table) {
  for (int row = 0; row < table.rows(); ++row) {
    for (int column = 0; column < table.columns(); ++column) {
      QTextTableCellFormat cell;
      cell.setBottomBorder(1);
      cell.setBottomBorderStyle(QTextFrameFormat::BorderStyle_Solid);
      cell.setBottomBorderBrush(tint(Tone::Muted, row == 0 ? 0.6F : 0.25F));
      cell.setLeftPadding(0);
      cell.setRightPadding(16);
      table.cellAt(row, column).setFormat(cell);
    }
  }
}

MarkdownWriter::MarkdownWriter(QTextDocument& document, bool markdown) : cursor_(&document), markdown_(markdown) {}

void MarkdownWriter::reset() {
  cursor_.document()->clear();
  settled_text_.clear();
  settled_state_ = {};
  settled_position_ = 0;
  settled_format_ = {};
}

void MarkdownWriter::write(const QString& text) {
  if (!text.startsWith(settled_text_)) reset();
  cursor_.beginEditBlock();
  cursor_.setPosition(settled_position_);
  cursor_.movePosition(QTextCursor::End, QTextCursor::KeepAnchor);
  cursor_.removeSelectedText();
  cursor_.setBlockFormat(settled_format_);

  State state = settled_state_;
  QStringList table;
  qsizetype settled_size = settled_text_.size();
  for (qsizetype begin = settled_size; begin < text.size();) {
    const qsizetype end = line_end(text, begin);
    const QString line = text.mid(begin, end < 0 ? -1 : end - begin).remove('\r');
    begin = end < 0 ? text.size() : end + (text[end] == '\n' ? 1 : 0);
    if (markdown_ && state.fence.isEmpty() && is_table_row(line) && table.size() < kMostTableRows) {
      table.push_back(line);
      continue;
    }
    write_table(state, std::exchange(table, {}));
    write_line(state, line);
    if (end < 0) break;
    settled_size = begin;
    settled_state_ = state;
    settled_position_ = cursor_.position();
    settled_format_ = cursor_.blockFormat();
  }
  write_table(state, table);
  settled_text_ = text.left(settled_size);
  cursor_.endEditBlock();
}

QTextCharFormat MarkdownWriter::plain() const {
  QTextCharFormat format;
  format.setForeground(color(Tone::Text));
  return format;
}

void MarkdownWriter::begin_block(State& state, QTextBlockFormat format) {
  if (std::exchange(state.after_gap, false) && cursor_.position() > 0) format.setTopMargin(kParagraphGap);
  if (state.fence.isEmpty()) format.setLineHeight(3, QTextBlockFormat::LineDistanceHeight);
  if (std::exchange(state.block_is_free, false)) {
    cursor_.setBlockFormat(format);
  } else {
    cursor_.insertBlock(format, plain());
  }
}

void MarkdownWriter::write_line(State& state, const QString& line) {
  if (!state.fence.isEmpty()) return write_code(state, line);
  const ParsedMarkdown parsed = markdown_ ? parse_markdown(line) : ParsedMarkdown();
  const bool opens_code = parsed.has_code_block && parsed.marker.isEmpty() && !parsed.is_quoted;
  const bool is_gap = markdown_ && line.trimmed().isEmpty();
  if (is_gap || opens_code || parsed.heading_level > 0) state.after_gap = true;
  if (is_gap) return;
  if (opens_code) {
    state.fence = line;
    return write_code(state, {});
  }
  QTextBlockFormat block;
  QTextCharFormat format = plain();
  if (parsed.cells.empty()) {  // Marks alone, such as "42." or "---", are shown as they are.
    begin_block(state, block);
    return cursor_.insertText(line, format);
  }
  const QFont font = cursor_.document()->defaultFont();
  if (parsed.heading_level > 0) {
    format.setFontWeight(QFont::DemiBold);
    format.setFontPointSize(font.pointSizeF() * (parsed.heading_level < 3 ? 1.2 : 1.05));
  }
  if (parsed.is_quoted) format.setForeground(color(Tone::Muted));
  const auto blanks = std::ranges::find_if_not(line, [](QChar letter) { return letter.isSpace(); }) - line.begin();
  const double hanging = QFontMetricsF(font).horizontalAdvance(parsed.marker);
  block.setLeftMargin((parsed.is_quoted ? 14 : 0) + (hanging > 0 ? hanging + 4 : 0) +
                      (6 * std::min(static_cast<int>(blanks), 16)));
  block.setTextIndent(-hanging);
  begin_block(state, block);
  cursor_.insertText(parsed.marker, format);
  write_runs(parsed.cells.front(), format);
}

/// The two fences become the block's padding.
void MarkdownWriter::write_code(State& state, const QString& line) {
  const bool closes = parse_markdown(state.fence + '\n' + line + '\n').cells.empty();
  const bool is_padding = closes || state.after_gap;
  QTextBlockFormat block;
  block.setProperty(kIsCode, true);
  block.setLeftMargin(kCodePadding + 2);
  block.setRightMargin(kCodePadding);
  if (is_padding) block.setLineHeight(kCodePadding, QTextBlockFormat::FixedHeight);
  begin_block(state, block);
  QTextCharFormat format = as_code(plain());
  if (is_padding) format.setFontPointSize(4);
  cursor_.setBlockCharFormat(format);
  if (!is_padding) cursor_.insertText(line, format);
  if (closes) state = {.block_is_free = false, .after_gap = true};
}

void MarkdownWriter::write_table(State& state, const QStringList& rows) {
  if (rows.isEmpty()) return;
  const ParsedMarkdown parsed = parse_markdown(rows.join('\n'));
  // md4c drops the cells that a row has too many.
  const auto columns = static_cast<int>(parsed.cells.size()) / std::max(parsed.table_rows, 1);
  const auto fits = [&](const QString& row) { return row.count('|') - row.count("\\|") <= columns + 1; };
  if (parsed.table_rows != rows.size() - 1 || parsed.table_rows == 0 || columns > kMostTableColumns ||
      !std::ranges::all_of(rows, fits)) {
    for (const QString& row : rows) write_line(state, row);
    return;
  }
  QTextTableFormat format;
  format.setBorderCollapse(true);
  format.setBorder(0);
  format.setBottomMargin(kParagraphGap);
  format.setCellPadding(5);
  format.setTopMargin(2 * kParagraphGap);
  QTextTable& table = *cursor_.insertTable(parsed.table_rows, columns, format);
  rule_rows(table);
  for (int cell = 0; cell < parsed.table_rows * columns; ++cell) {
    QTextCharFormat ink = plain();
    if (cell < columns) ink.setFontWeight(QFont::DemiBold);
    cursor_.setPosition(table.cellAt(cell / columns, cell % columns).firstPosition());
    write_runs(parsed.cells[cell], ink);
  }
  cursor_.movePosition(QTextCursor::End);
  state = {};
}

void MarkdownWriter::write_runs(const MarkdownRuns& runs, const QTextCharFormat& format) {
  for (const auto& [text, added] : runs) {
    QTextCharFormat ink = format;
    ink.merge(added);
    if (added.fontFixedPitch()) ink.setBackground(fill_color());
    cursor_.insertText(text, added.fontFixedPitch() ? as_code(ink) : ink);
  }
}

}  // namespace lockstep::ui
