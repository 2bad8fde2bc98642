#include "ui/widgets/text/markdown.h"

#include <QFontMetricsF>
#include <QRegularExpression>
#include <QTextDocument>
#include <QTextTable>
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

QStringList cells_of(const QString& row) {
  QString inner = row.trimmed().mid(1);
  if (inner.endsWith('|')) inner.chop(1);
  return inner.split('|');
}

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
  static const QRegularExpression fence(R"(^\s*(`{3,}|~{3,})[^`]*$)");
  static const QRegularExpression heading(R"(^(#{1,6})\s+(.*)$)");
  static const QRegularExpression item(R"(^(\s*)([-*+]|\d{1,9}[.)])\s+(.*)$)");
  QTextBlockFormat block;
  QTextCharFormat format = plain();
  if (!markdown_) {
    begin_block(state, block);
    return cursor_.insertText(line, format);
  }
  if (!state.fence.isEmpty()) return write_code(state, line);
  if (line.trimmed().isEmpty()) {
    state.after_gap = true;
  } else if (const QRegularExpressionMatch opening = fence.match(line); opening.hasMatch()) {
    state.fence = opening.captured(1);
    state.after_gap = true;
    write_code(state, {});
  } else if (const QRegularExpressionMatch title = heading.match(line); title.hasMatch()) {
    state.after_gap = true;
    format.setFontWeight(QFont::DemiBold);
    format.setFontPointSize(cursor_.document()->defaultFont().pointSizeF() *
                            (title.capturedLength(1) < 3 ? 1.2 : 1.05));
    begin_block(state, block);
    write_inline(title.captured(2), format);
  } else if (const QRegularExpressionMatch entry = item.match(line); entry.hasMatch()) {
    const QString marker = entry.capturedLength(2) == 1 ? "•  " : entry.captured(2) + " ";
    const double hanging = QFontMetricsF(cursor_.document()->defaultFont()).horizontalAdvance(marker);
    block.setLeftMargin(4 + hanging + (6 * static_cast<double>(std::min<qsizetype>(entry.capturedLength(1), 16))));
    block.setTextIndent(-hanging);
    begin_block(state, block);
    cursor_.insertText(marker, format);
    write_inline(entry.captured(3), format);
  } else {
    const bool quoted = line.startsWith("> ");
    if (quoted) {
      block.setLeftMargin(14);
      format.setForeground(color(Tone::Muted));
    }
    begin_block(state, block);
    write_inline(line.mid(quoted ? 2 : 0), format);
  }
}

/// The two fences become the block's padding.
void MarkdownWriter::write_code(State& state, const QString& line) {
  const QString trimmed = line.trimmed();
  const bool closes = trimmed.startsWith(state.fence) && trimmed.count(state.fence.front()) == trimmed.size();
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
  static const QRegularExpression rule(R"(^[\s|:]*-[\s|:-]*$)");
  qsizetype columns = 0;
  for (const QString& row : rows) columns = std::max(columns, cells_of(row).size());
  if (rows.size() < 2 || columns > kMostTableColumns || !rule.match(rows[1]).hasMatch()) {
    for (const QString& row : rows) write_line(state, row);
    return;
  }
  QTextTableFormat format;
  format.setBorderCollapse(true);
  format.setBorder(0);
  format.setBottomMargin(kParagraphGap);
  format.setCellPadding(5);
  format.setTopMargin(2 * kParagraphGap);
  const QTextTable* table = cursor_.insertTable(static_cast<int>(rows.size()) - 1, static_cast<int>(columns), format);
  for (int row = 0; row < table->rows(); ++row) {
    const QStringList cells = cells_of(rows[row == 0 ? 0 : row + 1]);
    QTextCharFormat ink = plain();
    if (row == 0) ink.setFontWeight(QFont::DemiBold);
    for (int column = 0; column < table->columns(); ++column) {
      QTextTableCellFormat cell;
      cell.setBottomBorder(1);
      cell.setBottomBorderStyle(QTextFrameFormat::BorderStyle_Solid);
      cell.setBottomBorderBrush(tint(Tone::Muted, row == 0 ? 0.6F : 0.25F));
      cell.setRightPadding(16);
      table->cellAt(row, column).setFormat(cell);
      cursor_.setPosition(table->cellAt(row, column).firstPosition());
      write_inline(cells.value(column).trimmed(), ink);
    }
  }
  cursor_.movePosition(QTextCursor::End);
  state = {};
}

void MarkdownWriter::write_inline(const QString& text, const QTextCharFormat& format) {
  static const QRegularExpression span(R"(`([^`]+)`|\*\*([^\s*](?:[^*]|\*(?!\*))*)\*\*)"
                                       R"(|(?<![\w*])\*([^\s*](?:[^*]*[^\s*])?)\*(?![\w*])|~~([^~]+)~~)");
  qsizetype done = 0;
  for (const QRegularExpressionMatch& match : span.globalMatch(text)) {
    cursor_.insertText(text.mid(done, match.capturedStart() - done), format);
    done = match.capturedEnd();
    QTextCharFormat inner = format;
    if (match.hasCaptured(1)) {
      inner.setBackground(fill_color());
      cursor_.insertText(match.captured(1), as_code(inner));
      continue;
    }
    if (match.hasCaptured(2)) inner.setFontWeight(QFont::DemiBold);
    if (match.hasCaptured(3)) inner.setFontItalic(true);
    if (match.hasCaptured(4)) inner.setFontStrikeOut(true);
    write_inline(match.captured(match.lastCapturedIndex()), inner);
  }
  cursor_.insertText(text.mid(done), format);
}

}  // namespace lockstep::ui
