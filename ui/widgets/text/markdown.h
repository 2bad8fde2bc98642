#pragma once

#include <QTextCursor>

#include "ui/widgets/text/markdown_parser.h"

namespace lockstep::ui {

/// Marks the blocks of a document that are code, for its view to paint a panel behind.
inline constexpr int kIsCode = QTextFormat::UserProperty;

/// Draws a line under each row, and a stronger one under the first.
void rule_rows(QTextTable& table);

/// Writes a growing text into a document, redoing only its last line or table. Qt's own Markdown reader starts over at
/// each token, renumbers lists and fetches images. This one only ever inserts text with a character format, so
/// nothing that a model writes can load a resource, become a link or act as HTML.
class MarkdownWriter {
 public:
  /// Without `markdown`, lines are written as they are.
  MarkdownWriter(QTextDocument& document, bool markdown);

  void write(const QString& text);

  /// Forgets what has been written, as when the colours have changed.
  void reset();

 private:
  struct State {
    bool block_is_free = true;  ///< The document ends in an empty block that nothing has claimed.
    bool after_gap = false;
    QString fence;  ///< The line that opened the code block that it is in.
  };

  void write_line(State& state, const QString& line);
  void write_code(State& state, const QString& line);
  void write_table(State& state, const QStringList& rows);
  void begin_block(State& state, QTextBlockFormat format);
  void write_runs(const MarkdownRuns& runs, const QTextCharFormat& format);
  QTextCharFormat plain() const;

  QTextCursor cursor_;
  bool markdown_;
  QString settled_text_;  ///< Whole lines, which are not written again.
  State settled_state_;
  int settled_position_ = 0;
  QTextBlockFormat settled_format_;
};

}  // namespace lockstep::ui
