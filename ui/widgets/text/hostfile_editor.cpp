#include "ui/widgets/text/hostfile_editor.h"

#include <QPainter>
#include <QRegularExpression>
#include <QSyntaxHighlighter>
#include <QTextBlock>
#include <QToolTip>
#include <algorithm>

#include "ui/state/text.h"
#include "ui/widgets/painting.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

/// Qt's layout takes time with the square of a line's colours.
constexpr qsizetype kLongestColouredLine = 2000;

class Highlighter : public QSyntaxHighlighter {
 public:
  using QSyntaxHighlighter::QSyntaxHighlighter;

 protected:
  void highlightBlock(const QString& text) override {
    static const QRegularExpression host(R"(^\s*\K[^\s#]+)");
    static const QRegularExpression value(R"([=:]\K\d[\d,-]*)");
    static const QRegularExpression comment("#.*");
    if (text.size() > kLongestColouredLine) return;
    mark(text, host, Tone::Accent);
    mark(text, value, Tone::Good);
    mark(text, comment, Tone::Muted);
  }

 private:
  void mark(const QString& text, const QRegularExpression& pattern, Tone tone) {
    for (const QRegularExpressionMatch& match : pattern.globalMatch(text)) {
      setFormat(static_cast<int>(match.capturedStart()), static_cast<int>(match.capturedLength()), color(tone));
    }
  }
};

}  // namespace

HostfileEditor::HostfileEditor(QTextDocument& text) : gutter_(new QWidget(this)), highlighter_(new Highlighter(this)) {
  setDocument(&text);
  highlighter_->setDocument(&text);
  text.setDefaultFont(code_font());
  setAccessibleName("Hostfile text");
  setFrameShape(QFrame::NoFrame);
  setFont(code_font());
  setLineWrapMode(NoWrap);
  setTabChangesFocus(true);
  setPlaceholderText("Type a host on each line, such as:  gpu-01 slots=4");
  gutter_->setFixedWidth(QFontMetrics(code_font()).horizontalAdvance("888") + kIconSize + 14);
  gutter_->installEventFilter(this);
  setViewportMargins(gutter_->width(), 0, 0, 0);
  connect(this, &QPlainTextEdit::updateRequest, gutter_, qOverload<>(&QWidget::update));
}

void HostfileEditor::set_problems(std::vector<HostfileProblem> problems) {
  problems_ = std::move(problems);
  mark_problems();
}

void HostfileEditor::go_to_line(int line) {
  const QTextBlock block = document()->findBlockByNumber(line - 1);
  if (block.isValid()) setTextCursor(QTextCursor(block));
  setFocus();
}

QString HostfileEditor::problem_at(int line) const {
  const auto problem = std::ranges::find(problems_, line, &HostfileProblem::line);
  return problem == problems_.end() ? QString() : to_qt(problem->message);
}

void HostfileEditor::mark_problems() {
  QList<QTextEdit::ExtraSelection> marks;
  for (const HostfileProblem& problem : problems_) {
    const QTextBlock block = document()->findBlockByNumber(problem.line - 1);
    if (!block.isValid()) continue;
    QTextEdit::ExtraSelection mark{.cursor = QTextCursor(block)};
    mark.format.setBackground(tint(Tone::Bad));
    mark.format.setProperty(QTextFormat::FullWidthSelection, true);
    marks.push_back(mark);
  }
  setExtraSelections(marks);
  gutter_->update();
}

void HostfileEditor::paint_gutter() {
  QPainter painter(gutter_);
  for (QTextBlock block = firstVisibleBlock(); block.isValid(); block = block.next()) {
    const double top = blockBoundingGeometry(block).translated(contentOffset()).top();
    if (top > gutter_->height()) break;
    const QRectF row(0, top, gutter_->width() - 10, fontMetrics().height());
    const int line = block.blockNumber() + 1;
    Tone tone = block == textCursor().block() ? Tone::Text : Tone::Muted;
    if (!problem_at(line).isEmpty()) {
      tone = Tone::Bad;
      paint_icon(painter, {0, band(row, 14).top(), 14, 14}, Icon::Cross, color(tone));
    }
    paint_text(painter, row, QString::number(line), font(), color(tone), Qt::AlignRight);
  }
}

void HostfileEditor::resizeEvent(QResizeEvent* event) {
  QPlainTextEdit::resizeEvent(event);
  gutter_->setGeometry(0, 0, gutter_->width(), viewport()->height());
}

void HostfileEditor::changeEvent(QEvent* event) {
  QPlainTextEdit::changeEvent(event);
  if (event->type() != QEvent::StyleChange) return;
  highlighter_->rehighlight();
  mark_problems();
}

bool HostfileEditor::viewportEvent(QEvent* event) {
  if (event->type() != QEvent::ToolTip) return QPlainTextEdit::viewportEvent(event);
  if (const auto* help = dynamic_cast<QHelpEvent*>(event)) {
    QToolTip::showText(help->globalPos(), plain_tip(problem_at(cursorForPosition(help->pos()).blockNumber() + 1)),
                       this);
  }
  return true;
}

bool HostfileEditor::eventFilter(QObject* watched, QEvent* event) {
  if (watched != gutter_ || event->type() != QEvent::Paint) return QPlainTextEdit::eventFilter(watched, event);
  paint_gutter();
  return true;
}

}  // namespace lockstep::ui
