#include "ui/help/manual_view.h"

#include <QAbstractTextDocumentLayout>
#include <QApplication>
#include <QPaintEvent>
#include <QPainter>
#include <QScrollBar>
#include <QTextBlock>
#include <QTextTable>
#include <algorithm>
#include <array>
#include <utility>

#include "ui/help/manual.h"
#include "ui/widgets/painting.h"
#include "ui/widgets/text/markdown.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

constexpr int kPageMargin = 28;
constexpr int kParagraphGap = 10;
constexpr int kCodePadding = 10;
constexpr double kReadingScale = 1.08;
constexpr double kCodeScale = 0.92;

bool is_code(const QTextBlock& block) {
  return block.isValid() && block.blockFormat().hasProperty(QTextFormat::BlockCodeLanguage);
}

void style_block(const QTextBlock& block) {
  constexpr std::array<double, 3> kHeadingScales{1.8, 1.35, 1.12};
  QTextCursor cursor(block);
  QTextBlockFormat format = block.blockFormat();
  QTextCharFormat ink;
  format.setTopMargin(0);
  const bool list_goes_on = block.textList() != nullptr && block.next().textList() != nullptr;
  format.setBottomMargin(cursor.currentTable() != nullptr ? 0 : list_goes_on ? kParagraphGap / 2 : kParagraphGap);
  format.setLineHeight(3, QTextBlockFormat::LineDistanceHeight);
  if (const int level = format.headingLevel(); level > 0) {
    format.setTopMargin(level == 1 ? 0 : 24);
    ink.setFontPointSize(block.document()->defaultFont().pointSizeF() * kHeadingScales.at(std::min(level, 3) - 1));
    ink.setFontWeight(QFont::DemiBold);
  } else if (is_code(block)) {
    format.setNonBreakableLines(false);
    format.setLeftMargin(kCodePadding + 24);  // A line that wraps hangs.
    format.setTextIndent(-22);
    format.setRightMargin(kCodePadding);
    format.setTopMargin(is_code(block.previous()) ? 0 : kParagraphGap + kCodePadding);
    format.setBottomMargin(is_code(block.next()) ? 0 : kParagraphGap + kCodePadding + 2);
    ink.setFont(code_font());
    ink.setFontPointSize(code_font().pointSizeF() * kCodeScale);
    ink.setBackground(Qt::NoBrush);
    cursor.mergeBlockCharFormat(ink);
  } else if (format.hasProperty(QTextFormat::BlockQuoteLevel)) {
    ink.setForeground(color(Tone::Muted));
  }
  cursor.setBlockFormat(format);
  cursor.movePosition(QTextCursor::EndOfBlock, QTextCursor::KeepAnchor);
  if (cursor.hasSelection()) cursor.mergeCharFormat(ink);
}

/// Qt's reader joins an empty cell to its neighbour, which Markdown cannot mean.
void split_joined_cells(QTextTable& table) {
  for (int row = 0; row < table.rows(); ++row) {
    for (int column = 0; column < table.columns(); ++column) {
      if (table.cellAt(row, column).columnSpan() > 1) table.splitCell(row, column, 1, 1);
    }
  }
}

void style_table(QTextTable& table) {
  split_joined_cells(table);
  QTextTableFormat format = table.format();
  format.setBorderCollapse(true);
  format.setBorder(0);
  format.setCellPadding(6);
  format.setTopMargin(4);
  format.setBottomMargin(kParagraphGap + 6);
  format.setWidth(QTextLength(QTextLength::PercentageLength, 100));
  table.setFormat(format);
  rule_rows(table);
}

void style_page(QTextDocument& page) {
  restyle_runs(page, [](QTextCharFormat& format) {
    format.clearProperty(QTextFormat::FontSizeAdjustment);
    if (format.fontWeight() == QFont::Bold) format.setFontWeight(QFont::DemiBold);
    if (!format.anchorHref().isEmpty()) format.setForeground(color(Tone::Accent));
    if (format.hasProperty(QTextFormat::FontFamilies)) {  // Only code names a font.
      format.setFontFamilies({code_font().family()});
      format.setFontPointSize(code_font().pointSizeF() * kCodeScale);
      format.setBackground(fill_color());
    }
  });
  for (QTextFrame* frame : page.rootFrame()->childFrames()) {
    if (auto* table = qobject_cast<QTextTable*>(frame)) style_table(*table);
  }
  for (QTextBlock block = page.begin(); block.isValid(); block = block.next()) style_block(block);
}

}  // namespace

ManualView::ManualView() {
  setAccessibleName("Page of the manual");
  setProperty("look", "flat");
  setOpenLinks(false);
  setLineWrapMode(FixedPixelWidth);
}

void ManualView::show_place(const QUrl& place) {
  const QUrl page = place.adjusted(QUrl::RemoveFragment);
  if (std::exchange(page_, page) != page) render();
  verticalScrollBar()->setValue(0);
  scrollToAnchor(place.fragment());
  verticalScrollBar()->setValue(verticalScrollBar()->value() - kParagraphGap);
}

void ManualView::render() {
  // A document that is not shown yet is laid out once, and not at each change.
  auto* page = new QTextDocument(this);
  QFont reading = QApplication::font();
  reading.setPointSizeF(reading.pointSizeF() * kReadingScale);
  page->setDefaultFont(reading);
  read_page(page_, *page);
  page->setDocumentMargin(kPageMargin);
  page->setIndentWidth(22);
  style_page(*page);
  setExtraSelections({});
  if (document()->parent() == this) document()->deleteLater();
  setDocument(page);
  fit_pictures();
  highlight(words_);
  document()->documentLayout()->documentSize();  // Finishes the layout, so that any place can be scrolled to.
}

/// Qt would scale them without smoothing.
void ManualView::fit_pictures() {
  const int room = std::max(lineWrapColumnOrWidth() - (2 * kPageMargin), 1);
  restyle_runs(*document(), [&](QTextCharFormat& format) {
    if (!format.isImageFormat()) return;
    const QUrl source(format.stringProperty(QTextFormat::ImageName));
    const QPixmap whole(":" + source.path());
    if (whole.isNull()) return;
    const int width = std::min(room, whole.width());
    QPixmap fitted = whole.scaledToWidth(qRound(width * devicePixelRatio()), Qt::SmoothTransformation);
    QPainter painter(&fitted);
    painter.setPen(border_color());
    painter.drawRect(fitted.rect().adjusted(0, 0, -1, -1));
    painter.end();
    document()->addResource(QTextDocument::ImageResource, source, fitted);
    format.setProperty(QTextFormat::ImageWidth, static_cast<double>(width));
  });
}

void ManualView::highlight(const QStringList& words) {
  words_ = words;
  QList<ExtraSelection> marks;
  for (const QString& word : words) {
    for (QTextCursor found = document()->find(word); !found.isNull(); found = document()->find(word, found)) {
      marks.emplace_back(ExtraSelection{.cursor = found}).format.setBackground(tint(Tone::Warning, 0.3F));
    }
  }
  std::ranges::sort(marks, {}, [](const ExtraSelection& mark) { return mark.cursor.position(); });
  setExtraSelections(marks);
}

void ManualView::reveal_highlight() {
  for (const ExtraSelection& mark : extraSelections()) {
    const QRect place = cursorRect(mark.cursor);
    if (place.top() < 0) continue;
    if (place.bottom() > viewport()->height()) {
      verticalScrollBar()->setValue(verticalScrollBar()->value() + place.top() - (viewport()->height() / 3));
    }
    return;
  }
}

void ManualView::paintEvent(QPaintEvent* event) {
  QPainter painter(viewport());
  painter.translate(-horizontalScrollBar()->value(), -verticalScrollBar()->value());
  const QAbstractTextDocumentLayout& layout = *document()->documentLayout();
  double top = 0;
  for (QTextBlock block = document()->begin(); block.isValid(); block = block.next()) {
    if (!is_code(block)) continue;
    const QRectF line = layout.blockBoundingRect(block);
    if (!is_code(block.previous())) top = line.top() - kCodePadding;
    if (is_code(block.next())) continue;
    paint_rounded(
        painter,
        {QPointF(kPageMargin, top), QPointF(lineWrapColumnOrWidth() - kPageMargin, line.bottom() + kCodePadding)}, 8,
        fill_color());
  }
  painter.end();
  QTextBrowser::paintEvent(event);
}

void ManualView::resizeEvent(QResizeEvent* event) {
  QTextBrowser::resizeEvent(event);
  // Qt's rounding can make a page a pixel wider than it is asked to be, which would bring a scroll bar.
  const int width = viewport()->width() - 3;
  if (width == lineWrapColumnOrWidth()) return;
  setLineWrapColumnOrWidth(width);
  fit_pictures();
}

void ManualView::changeEvent(QEvent* event) {
  QTextBrowser::changeEvent(event);
  if (event->type() != QEvent::StyleChange || page_.isEmpty()) return;
  const int scrolled = verticalScrollBar()->value();
  render();
  verticalScrollBar()->setValue(scrolled);
}

}  // namespace lockstep::ui
