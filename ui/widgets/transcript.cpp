#include "ui/widgets/transcript.h"

#include <QAbstractTextDocumentLayout>
#include <QPainter>
#include <QScrollBar>
#include <QTextBlock>

#include "ui/models/conversation.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/painting.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

constexpr int kIndent = 12;
constexpr int kBubblePadding = 9;
constexpr int kStatusIconSize = 13;

// Properties of a block, for what is painted behind it.
constexpr int kIsPrompt = QTextFormat::UserProperty;
constexpr int kStatusIcon = QTextFormat::UserProperty + 1;
constexpr int kStatusTone = QTextFormat::UserProperty + 2;

QTextBlockFormat block_format(int top_margin, int left_margin = kIndent) {
  QTextBlockFormat format;
  format.setTopMargin(top_margin);
  format.setLeftMargin(left_margin);
  format.setRightMargin(kIndent);
  format.setLineHeight(3, QTextBlockFormat::LineDistanceHeight);
  return format;
}

QTextCharFormat text_format(Tone tone, const QFont& font) {
  QTextCharFormat format;
  format.setFont(font);
  format.setForeground(color(tone));
  return format;
}

QFont reading_font(QFont font) {
  font.setPointSizeF(font.pointSizeF() * 1.08);
  return font;
}

/// Keeps a text of many lines in one block.
QString as_one_block(QString text) { return text.replace("\r\n", "\n").replace('\n', QChar::LineSeparator); }

}  // namespace

Transcript::Transcript(const Conversation& conversation) : conversation_(conversation) {
  setAccessibleName("Conversation");
  setProperty("look", "flat");
  setReadOnly(true);
  setUndoRedoEnabled(false);
  setTextInteractionFlags(Qt::TextSelectableByMouse | Qt::TextSelectableByKeyboard);
  follow_end(this);
  connect(&conversation, &Conversation::turns_changed, this, [this] {
    rebuild();
    verticalScrollBar()->setValue(verticalScrollBar()->maximum());
  });
  connect(&conversation, &Conversation::last_turn_changed, this,
          [this] { continue_turn(conversation_.turns().back()); });
}

void Transcript::rebuild() {
  document()->clear();
  QTextFrameFormat margins;
  margins.setTopMargin(kBubblePadding + 2);
  margins.setBottomMargin(4);
  document()->rootFrame()->setFrameFormat(margins);
  QTextCursor batch(document());
  batch.beginEditBlock();
  for (const Turn& turn : conversation_.turns()) {
    begin_turn(turn);
    continue_turn(turn);
  }
  batch.endEditBlock();
}

void Transcript::begin_turn(const Turn& turn) {
  QTextCursor cursor(document());
  cursor.movePosition(QTextCursor::End);
  const bool first = &turn == &conversation_.turns().front();
  QTextBlockFormat prompt = block_format(first ? 0 : 28);
  prompt.setProperty(kIsPrompt, true);
  prompt.setBottomMargin(kBubblePadding + 10);
  if (!first) cursor.insertBlock();
  cursor.setBlockFormat(prompt);
  cursor.insertText(as_one_block(turn.prompt), text_format(Tone::Text, reading_font(font())));
  cursor.insertBlock(block_format(0));
  answer_end_ = cursor.position();
  shown_answer_size_ = 0;
}

void Transcript::continue_turn(const Turn& turn) {
  QTextCursor cursor(document());
  cursor.beginEditBlock();
  cursor.setPosition(answer_end_);
  cursor.movePosition(QTextCursor::End, QTextCursor::KeepAnchor);
  cursor.removeSelectedText();
  cursor.setBlockFormat(block_format(0));
  cursor.insertText(turn.answer.mid(shown_answer_size_), text_format(Tone::Text, reading_font(font())));
  shown_answer_size_ = turn.answer.size();
  answer_end_ = cursor.position();

  const Status& status = turn.status;
  QTextBlockFormat footer = block_format(6, kIndent + kStatusIconSize + 6);
  footer.setProperty(kStatusIcon, static_cast<int>(status.icon));
  footer.setProperty(kStatusTone, static_cast<int>(status.tone));
  if (!turn.answer.isEmpty()) cursor.insertBlock();
  cursor.setBlockFormat(footer);
  cursor.insertText(as_one_block(status.detail.isEmpty() ? status.word : status.word + " · " + status.detail),
                    text_format(status.tone, small_font()));
  cursor.endEditBlock();
}

void Transcript::paintEvent(QPaintEvent* event) {
  QPainter painter(viewport());
  for (QTextBlock block = document()->begin(); block.isValid(); block = block.next()) {
    const QTextBlockFormat format = block.blockFormat();
    if (!format.hasProperty(kIsPrompt) && !format.hasProperty(kStatusIcon)) continue;
    const QRectF area =
        document()->documentLayout()->blockBoundingRect(block).translated(0, -verticalScrollBar()->value());
    if (format.hasProperty(kIsPrompt)) {
      const QRectF bubble(0, area.top() - kBubblePadding, viewport()->width(), area.height() + (2 * kBubblePadding));
      paint_rounded(painter, bubble, 8, fill_color());
    } else {
      const double top = area.top() + ((QFontMetricsF(small_font()).height() - kStatusIconSize) / 2);
      paint_icon(painter, {kIndent, top, kStatusIconSize, kStatusIconSize},
                 static_cast<Icon>(format.intProperty(kStatusIcon)),
                 color(static_cast<Tone>(format.intProperty(kStatusTone))));
    }
  }
  painter.end();
  QTextEdit::paintEvent(event);
}

void Transcript::changeEvent(QEvent* event) {
  QTextEdit::changeEvent(event);
  if (event->type() == QEvent::StyleChange) rebuild();
}

}  // namespace lockstep::ui
