#include "ui/help/manual_window.h"

#include <QAction>
#include <QBoxLayout>
#include <QDesktopServices>
#include <QHeaderView>
#include <QKeyEvent>
#include <QLineEdit>
#include <QMouseEvent>
#include <QPushButton>
#include <QScreen>
#include <QScrollBar>
#include <QTextBlock>
#include <algorithm>
#include <utility>

#include "ui/help/manual_view.h"
#include "ui/state/text.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/painted_cell.h"
#include "ui/widgets/painting.h"

namespace lockstep::ui {

ManualWindow::ManualWindow()
    : search_(new QLineEdit),
      list_(make_table(&entries_, "Contents of the manual")),
      note_(new StatusNote),
      view_(new ManualView) {
  setObjectName("manual");
  setAttribute(Qt::WA_StyledBackground);
  setAttribute(Qt::WA_QuitOnClose, false);
  resize(QSize(1160, 800).boundedTo(screen()->availableSize()));
  back_ = addAction("‹ Back", QKeySequence("Alt+Left"), this, [this] { travel(-1); });
  forward_ = addAction("Forward ›", QKeySequence("Alt+Right"), this, [this] { travel(1); });
  addAction("Search", QKeySequence("Ctrl+F"), this, &ManualWindow::start_search);
  addAction("Close", QKeySequence("Ctrl+W"), this, &QWidget::close);
  addAction("End the search, or close", QKeySequence("Esc"), this, [this] {
    if (search_->text().isEmpty()) close();
    search_->clear();
  });
  QHBoxLayout* layout = row_of({make_sidebar(), view_});
  layout->setSpacing(0);
  setLayout(layout);
  view_->viewport()->installEventFilter(this);
  view_->setFocus();
  connect(view_, &ManualView::anchorClicked, this, &ManualWindow::go_to);
}

// The list refers to this window's model.
ManualWindow::~ManualWindow() { delete list_; }

QWidget* ManualWindow::make_sidebar() {
  search_->setAccessibleName("Search the manual");
  search_->setPlaceholderText("Search (Ctrl+F)");
  search_->setClearButtonEnabled(true);
  search_->setMaxLength(200);
  search_->installEventFilter(this);
  note_->setObjectName("search note");
  list_->horizontalHeader()->hide();
  paint_column(list_, 0, [this](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
    paint_entry(painter, cell, entries_.row(index));
  });
  connect(search_, &QLineEdit::textChanged, this, [this] {
    view_->highlight(search_words());
    refresh();
    if (!search_words().empty()) list_->selectRow(0);
  });
  connect(search_, &QLineEdit::returnPressed, this, [this] { choose(list_->currentIndex()); });
  connect(list_, &QTableView::clicked, this, &ManualWindow::choose);
  list_->installEventFilter(this);

  auto* sidebar = new QFrame;
  sidebar->setObjectName("sidebar");
  sidebar->setFixedWidth(text_width("Coming from DeepSpeed or MII › The launcher"));
  auto* layout = new QVBoxLayout(sidebar);
  layout->setContentsMargins(10, 10, 10, 10);
  layout->setSpacing(8);
  layout->addLayout(row_of({make_button(back_, "quiet"), make_button(forward_, "quiet"), nullptr}));
  layout->addWidget(search_);
  layout->addWidget(note_);
  layout->addWidget(list_, 1);
  return sidebar;
}

void ManualWindow::paint_entry(QPainter& painter, const QRectF& cell, const Entry& entry) const {
  if (search_words().empty()) {
    const bool is_open = entry.place == visits_.at(visit_).place.adjusted(QUrl::RemoveFragment);
    paint_text(painter, cell.adjusted(entry.is_section ? 14 : 0, 0, 0, 0), entry.title,
               is_open ? strong_font() : font(), color(entry.is_section ? Tone::Muted : Tone::Text));
    return;
  }
  const QRectF upper(cell.left(), cell.top() + 4, cell.width(), fontMetrics().height());
  paint_text(painter, upper, entry.title, font(), color(Tone::Text));
  paint_text(painter, upper.translated(0, upper.height()), entry.excerpt, small_font(), color(Tone::Muted));
}

void ManualWindow::go_to(const QUrl& place) {
  if (place.scheme() == "https" || place.scheme() == "http") QDesktopServices::openUrl(place);
  if (!manual_.has(place)) return;
  if (!visits_.empty() && visits_[visit_].place != place) {
    visits_[visit_].scrolled = view_->verticalScrollBar()->value();
    ++visit_;
  }
  visits_.resize(visit_);
  visits_.push_back({place});
  view_->show_place(place);
  refresh();
}

void ManualWindow::start_search() {
  search_->setFocus();
  search_->selectAll();
}

QStringList ManualWindow::search_words() const { return search_->text().split(' ', Qt::SkipEmptyParts); }

void ManualWindow::choose(const QModelIndex& index) {
  if (!index.isValid()) return;
  go_to(QUrl(entries_.row(index).place));  // A copy, since the rows change.
  view_->reveal_highlight();
}

void ManualWindow::travel(int steps) {
  visits_.at(visit_).scrolled = view_->verticalScrollBar()->value();
  visit_ += steps;
  view_->show_place(visits_.at(visit_).place);
  view_->verticalScrollBar()->setValue(visits_[visit_].scrolled);
  refresh();
}

/// Every page, and the sections of the one in sight.
std::vector<ManualWindow::Entry> ManualWindow::contents() const {
  std::vector<Entry> entries;
  for (const ManualPage& page : manual_.pages()) {
    entries.push_back({page.place, page.title()});
    if (page.place != visits_.at(visit_).place.adjusted(QUrl::RemoveFragment)) continue;
    for (const ManualSection& section : page.sections) {
      if (section.level == 2) entries.push_back({section.place, section.title, {}, true});
    }
  }
  return entries;
}

void ManualWindow::refresh() {
  const QUrl& place = visits_.at(visit_).place;
  const QStringList words = search_words();
  std::vector<Entry> entries = words.empty() ? contents() : std::vector<Entry>{};
  for (const SearchHit& hit : manual_.search(words)) entries.push_back({hit.place, hit.title, hit.excerpt});
  note_->set_status(
      {Icon::Search, Tone::Muted, entries.empty() ? "Nothing matches" : to_qt(counted(entries.size(), "section"))});
  note_->setHidden(words.empty());
  list_->verticalHeader()->setDefaultSectionSize((fontMetrics().height() * (words.empty() ? 1 : 2)) + 9);
  entries_.set_rows(std::move(entries));
  list_->clearSelection();
  for (const QUrl& wanted : {place.adjusted(QUrl::RemoveFragment), place}) {
    const auto row = std::ranges::find(entries_.rows(), wanted, &Entry::place);
    if (row != entries_.rows().end()) list_->selectRow(static_cast<int>(row - entries_.rows().begin()));
  }
  setWindowTitle(view_->document()->begin().text() + " – Lockstep manual");
  set_obstacle(back_, visit_ > 0 ? "" : "This is where you began.");
  set_obstacle(forward_, visit_ + 1 < visits_.size() ? "" : "You have not gone back.");
}

bool ManualWindow::eventFilter(QObject* watched, QEvent* event) {
  if (event->type() == QEvent::MouseButtonPress) {
    const Qt::MouseButton button = static_cast<QMouseEvent*>(event)->button();
    if (button == Qt::BackButton) back_->trigger();
    if (button == Qt::ForwardButton) forward_->trigger();
  }
  const int key = event->type() == QEvent::KeyPress ? static_cast<QKeyEvent*>(event)->key() : 0;
  if (watched == search_ && (key == Qt::Key_Up || key == Qt::Key_Down))
    return QCoreApplication::sendEvent(list_, event);
  if (watched == list_ && (key == Qt::Key_Return || key == Qt::Key_Enter)) choose(list_->currentIndex());
  return QWidget::eventFilter(watched, event);
}

}  // namespace lockstep::ui
