#include "ui/widgets/picker.h"

#include <QBoxLayout>
#include <QHeaderView>
#include <QKeyEvent>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>
#include <algorithm>

#include "ui/widgets/controls.h"
#include "ui/widgets/painted_cell.h"
#include "ui/widgets/painting.h"

namespace lockstep::ui {

Picker::Picker(QWidget* parent, const QString& title, const QString& invitation)
    : QDialog(parent),
      body_(new QVBoxLayout(this)),
      search_(new QLineEdit),
      list_(make_table(&shown_, "Choices")),
      note_(new StatusNote) {
  setAttribute(Qt::WA_DeleteOnClose);
  setWindowTitle(title);
  resize(640, 440);
  search_->setAccessibleName("Search");
  search_->setPlaceholderText(invitation);
  search_->installEventFilter(this);
  note_->setObjectName("choices note");
  list_->horizontalHeader()->hide();
  list_->setFocusPolicy(Qt::NoFocus);
  paint_column(list_, 0, [this](QPainter& painter, QRectF cell, const QModelIndex& index) {
    const Pick& pick = shown_.row(index);
    if (pick.icon) {
      paint_icon(painter, band(take_left(cell, kIconSize), kIconSize), *pick.icon, color(Tone::Muted));
      take_left(cell, kCellPadding);
    }
    const QRectF rest = paint_text(painter, cell.adjusted(0, 0, -cell.width() / 4, 0), pick.title, font(),
                                   color(pick.action ? Tone::Text : Tone::Muted));
    cell.setLeft(rest.left() + kCellPadding);
    paint_text(painter, cell, pick.detail, small_font(), color(Tone::Muted), Qt::AlignRight);
  });
  QPushButton* close = make_button("Close", "quiet");
  close->setAutoDefault(false);

  body_->setContentsMargins(14, 12, 14, 12);
  body_->setSpacing(8);
  body_->addLayout(row_of({make_label(title, "heading"), nullptr, close}));
  body_->addWidget(search_);
  body_->addWidget(list_, 1);
  body_->addWidget(note_);
  search_->setFocus();
  connect(close, &QPushButton::clicked, this, &QDialog::reject);
  connect(search_, &QLineEdit::textChanged, this, &Picker::narrow);
  connect(search_, &QLineEdit::returnPressed, this, [this] { choose(list_->currentIndex()); });
  connect(list_, &QTableView::clicked, this, &Picker::choose);
}

void Picker::set_picks(std::vector<Pick> picks, const Status& status) {
  picks_ = std::move(picks);
  status_ = status;
  narrow();
}

void Picker::narrow() {
  const QStringList words = search_->text().split(' ', Qt::SkipEmptyParts);
  std::vector<Pick> matching;
  std::vector<Pick> disabled;
  for (const Pick& pick : picks_) {
    const auto is_in_title = [&](const QString& word) { return pick.title.contains(word, Qt::CaseInsensitive); };
    if (std::ranges::all_of(words, is_in_title)) (pick.action ? matching : disabled).push_back(pick);
  }
  if (std::optional<Pick> typed = pick_for(search_->text().trimmed())) matching.push_back(std::move(*typed));
  matching.insert(matching.end(), disabled.begin(), disabled.end());
  const bool hides_all = matching.empty() && !picks_.empty();
  shown_.set_rows(std::move(matching));
  list_->selectRow(0);
  note_->set_status(hides_all ? Status{Icon::Info, Tone::Muted, "Nothing matches"} : status_);
}

void Picker::choose(const QModelIndex& index) {
  if (!index.isValid() || !shown_.row(index).action) return;
  const Pick pick = shown_.row(index);
  if (pick.stays) return pick.action();
  // Queued, so that the dialog has gone before the action opens another one.
  QMetaObject::invokeMethod(parent(), pick.action, Qt::QueuedConnection);
  accept();
}

bool Picker::eventFilter(QObject* watched, QEvent* event) {
  const int key = event->type() == QEvent::KeyPress ? static_cast<QKeyEvent*>(event)->key() : 0;
  if (!QList<int>{Qt::Key_Up, Qt::Key_Down, Qt::Key_PageUp, Qt::Key_PageDown}.contains(key)) {
    return QDialog::eventFilter(watched, event);
  }
  QCoreApplication::sendEvent(list_, event);
  return true;
}

}  // namespace lockstep::ui
