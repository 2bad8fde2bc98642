#include "ui/widgets/controls.h"

#include <QAction>
#include <QBoxLayout>
#include <QClipboard>
#include <QGuiApplication>
#include <QHeaderView>
#include <QLabel>
#include <QMenu>
#include <QPainter>
#include <QPushButton>
#include <QScrollArea>
#include <QScrollBar>
#include <QSplitter>
#include <QStyle>
#include <QStyledItemDelegate>
#include <QTabBar>
#include <QTableView>
#include <QTimer>
#include <algorithm>
#include <memory>
#include <utility>

#include "ui/state/text.h"
#include "ui/widgets/painting.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

class IconView : public QWidget {
 public:
  IconView(Icon icon, int size) : icon_(icon) { setFixedSize(size, size); }

 protected:
  void paintEvent(QPaintEvent* /*event*/) override {
    QPainter painter(this);
    paint_icon(painter, rect(), icon_, tint(Tone::Muted, 0.45F));
  }

 private:
  Icon icon_;
};

constexpr const char* kCellEditor = "cell editor";

class SteadyCell : public QStyledItemDelegate {
 public:
  using QStyledItemDelegate::QStyledItemDelegate;

  void setEditorData(QWidget* editor, const QModelIndex& index) const override {
    if (editor->objectName() != kCellEditor) QStyledItemDelegate::setEditorData(editor, index);
    editor->setObjectName(kCellEditor);
  }
};

QString spoken(const Status& status) { return (status.word + "\n" + status.detail).trimmed(); }

}  // namespace

QLabel* make_label(const QString& text, const char* look) {
  auto* label = new QLabel;
  label->setTextFormat(Qt::PlainText);
  label->setText(text);
  label->setProperty("look", look);
  return label;
}

QLabel* make_paragraph(const QString& text, const char* look) {
  QLabel* label = make_label(text, look);
  label->setWordWrap(true);
  label->setTextInteractionFlags(Qt::TextSelectableByMouse);
  label->setMinimumWidth(1);  // A long word must not widen the window.
  return label;
}

QPushButton* make_button(const QString& text, const char* look) {
  auto* button = new QPushButton(text);
  button->setProperty("look", look);
  button->setFocusPolicy(Qt::TabFocus);
  return button;
}

QPushButton* make_button(QAction* action, const char* look) {
  QPushButton* button = make_button(QString(), look);
  const auto follow = [button, action] {
    // Qt would drop the dots that promise a dialog.
    const bool opens_dialog = action->text().endsWith("…") && !action->iconText().endsWith("…");
    button->setText(action->iconText() + (opens_dialog ? "…" : ""));
    button->setToolTip(action->toolTip());
    button->setAccessibleDescription(action->statusTip());
    button->setEnabled(action->isEnabled());
    button->setCheckable(action->isCheckable());
    button->setChecked(action->isChecked());
  };
  follow();
  QObject::connect(action, &QAction::changed, button, follow);
  QObject::connect(button, &QPushButton::clicked, action, &QAction::trigger);
  return button;
}

QPushButton* make_menu_button(const QString& text, QMenu* menu, const char* look) {
  QPushButton* button = make_button(text, look);
  button->setProperty("opens", "menu");
  button->setMenu(menu);
  return button;
}

QTabBar* make_tabs(const QString& name, const QStringList& choices) {
  auto* tabs = new QTabBar;
  tabs->setAccessibleName(name);
  tabs->setDrawBase(false);
  tabs->setExpanding(false);
  tabs->setUsesScrollButtons(false);
  for (const QString& choice : choices) tabs->addTab(choice);
  return tabs;
}

QScrollArea* make_scrolling(QWidget* content) {
  auto* area = new QScrollArea;
  area->setProperty("look", "flat");
  area->setFocusPolicy(Qt::NoFocus);
  area->setWidgetResizable(true);
  area->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
  area->setWidget(content);
  content->setAutoFillBackground(false);
  return area;
}

QSplitter* make_splitter(const QString& name, Qt::Orientation orientation,
                         std::initializer_list<std::pair<QWidget*, int>> panes) {
  constexpr int kAnyRoom = 2000;  // Sizes beyond the room are scaled down in proportion.
  auto* splitter = new QSplitter(orientation);
  splitter->setObjectName(name);
  splitter->setHandleWidth(kGap);
  splitter->setChildrenCollapsible(false);
  QList<int> shares;
  for (const auto& [pane, share] : panes) {
    splitter->addWidget(pane);
    shares.push_back(share * kAnyRoom);
  }
  splitter->setSizes(shares);
  splitter->setProperty("shares", QVariant::fromValue(shares));
  return splitter;
}

QHBoxLayout* row_of(std::initializer_list<QWidget*> widgets) {
  auto* row = new QHBoxLayout;
  row->setContentsMargins({});
  row->setSpacing(8);
  for (QWidget* widget : widgets) {
    if (widget == nullptr) {
      row->addStretch();
    } else {
      row->addWidget(widget);
    }
  }
  return row;
}

void copy_text(const QString& text) { QGuiApplication::clipboard()->setText(text); }

void confirm_copying(QPushButton* button) {
  QObject::connect(button, &QPushButton::clicked, button, [button, text = button->text()] {
    button->setMinimumWidth(button->width());
    button->setText("Copied");
    QTimer::singleShot(1500, button, [button, text] { button->setText(text); });
  });
}

void set_obstacle(QAction* action, const QString& obstacle) {
  action->setEnabled(obstacle.isEmpty());
  action->setStatusTip(obstacle);
  action->setToolTip(obstacle.isEmpty() ? action->shortcut().toString(QKeySequence::NativeText) : plain_tip(obstacle));
}

QVBoxLayout* captioned(const QString& caption, QWidget* field) {
  field->setAccessibleName(caption);
  auto* layout = new QVBoxLayout;
  layout->setSpacing(4);
  layout->addWidget(make_label(caption, "caption"));
  layout->addWidget(field);
  return layout;
}

QTableView* make_table(QAbstractItemModel* model, const QString& name) {
  auto* table = new QTableView;
  table->setProperty("look", "flat");
  table->setAccessibleName(name);
  table->setModel(model);
  table->setShowGrid(false);
  table->setWordWrap(false);
  table->setTabKeyNavigation(false);
  table->setSelectionBehavior(QAbstractItemView::SelectRows);
  table->setSelectionMode(QAbstractItemView::SingleSelection);
  table->setVerticalScrollMode(QAbstractItemView::ScrollPerPixel);
  table->verticalHeader()->hide();
  table->verticalHeader()->setMinimumSectionSize(1);
  table->verticalHeader()->setDefaultSectionSize(table->fontMetrics().height() * 2);
  table->horizontalHeader()->setDefaultAlignment(Qt::AlignLeft | Qt::AlignVCenter);
  table->horizontalHeader()->setHighlightSections(false);
  table->horizontalHeader()->setStretchLastSection(true);
  return table;
}

void allow_cell_edits(QTableView& table) {
  table.setEditTriggers(QAbstractItemView::DoubleClicked | QAbstractItemView::EditKeyPressed);
  table.setItemDelegate(new SteadyCell(&table));
}

void finish_cell_edit(const QWidget& window) {
  for (QWidget* editor : window.findChildren<QWidget*>(kCellEditor)) {
    const auto* table = qobject_cast<QTableView*>(editor->parentWidget()->parentWidget());
    if (table == nullptr || editor->isHidden()) continue;
    Q_EMIT table->itemDelegate()->commitData(editor);
    Q_EMIT table->itemDelegate()->closeEditor(editor);
  }
}

void show_columns(QTableView& table, std::initializer_list<int> columns) {
  for (int column = 0; column < table.model()->columnCount(); ++column) {
    table.setColumnHidden(column, std::ranges::count(columns, column) == 0);
  }
}

void fit_to_rows(QTableView& table, int most_rows) {
  table.setFixedHeight(std::clamp(table.model()->rowCount(), 1, most_rows) *
                       table.verticalHeader()->defaultSectionSize());
}

void follow_end(QAbstractScrollArea* area) {
  QScrollBar* bar = area->verticalScrollBar();
  const auto last_end = std::make_shared<int>(0);
  QObject::connect(bar, &QScrollBar::rangeChanged, bar, [bar, last_end](int /*start*/, int end) {
    if (bar->value() >= std::exchange(*last_end, end)) bar->setValue(end);
  });
}

Card::Card(const QString& title)
    : title_(make_label(title, "heading")),
      subtitle_(make_label({}, "caption")),
      header_(new QHBoxLayout),
      body_(new QVBoxLayout(this)) {
  setProperty("look", "card");
  subtitle_->setObjectName(title + " subtitle");
  subtitle_->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Ignored);
  header_->setSpacing(8);
  header_->addWidget(title_);
  header_->addWidget(subtitle_, 1);
  body_->setContentsMargins(16, 12, 16, 12);
  body_->setSpacing(8);
  body_->addLayout(header_);
  set_title(title);
}

void Card::set_title(const QString& title) {
  title_->setText(title);
  title_->setHidden(title.isEmpty());
}

void Card::set_subtitle(const QString& subtitle) { subtitle_->setText(subtitle); }

StatusLine::StatusLine() { setMinimumHeight(fontMetrics().height() + 8); }

void StatusLine::set_status(const Status& status) {
  if (spoken(status) == spoken(status_)) return;
  status_ = status;
  setAccessibleName(spoken(status));
  setToolTip(plain_tip(status.detail));
  update();
}

void StatusLine::paintEvent(QPaintEvent* /*event*/) {
  if (status_.word.isEmpty()) return;
  QPainter painter(this);
  const QRectF rest = paint_status(painter, rect(), status_);
  paint_text(painter, rest.adjusted(4, 0, 0, 0), status_.detail, font(), color(Tone::Muted));
}

StatusNote::StatusNote() : text_(make_paragraph({}, "caption")) {
  auto* layout = new QVBoxLayout(this);
  layout->setContentsMargins(19, 0, 0, 0);
  layout->addWidget(text_);
  text_->setAlignment(Qt::AlignTop);
}

void StatusNote::set_status(const Status& status) {
  const bool alarming = status.tone == Tone::Bad;
  if (alarming != (std::exchange(status_, status).tone == Tone::Bad)) {
    text_->setProperty("look", alarming ? "alarm" : "caption");
    text_->style()->polish(text_);
  }
  text_->setText(one_line(status));
  setAccessibleName(one_line(status));
  update();
}

void StatusNote::paintEvent(QPaintEvent* /*event*/) {
  constexpr double kSize = 13;
  if (status_.word.isEmpty()) return;
  QPainter painter(this);
  const double top = text_->y() + ((text_->fontMetrics().height() - kSize) / 2);
  paint_icon(painter, {0, top, kSize, kSize}, status_.icon, color(status_.tone));
}

Notice::Notice() : heading_(make_label({}, "heading")), detail_(make_paragraph()), header_(new QHBoxLayout) {
  header_->setSpacing(8);
  header_->addWidget(heading_, 1);
  auto* layout = new QVBoxLayout(this);
  layout->setContentsMargins(40, 10, 12, 11);
  layout->setSpacing(3);
  layout->addLayout(header_);
  layout->addWidget(detail_);
  hide();
}

void Notice::set_status(const Status& status) {
  if (spoken(status) == spoken(status_)) return;
  status_ = status;
  heading_->setText(status.word);
  detail_->setText(status.detail);
  setAccessibleName(spoken(status));
  setHidden(spoken(status).isEmpty());
  update();
}

void Notice::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(this);
  paint_rounded(painter, rect(), 10, tint(status_.tone, 0.35F));
  paint_rounded(painter, rect().adjusted(1, 1, -1, -1), 9, tint(status_.tone, 0.08F));
  const QRectF row = band(heading_->geometry(), kIconSize);
  paint_icon(painter, {15, row.top(), kIconSize, kIconSize}, status_.icon, color(status_.tone));
}

Placeholder::Placeholder(Icon icon, const QString& title, const QString& hint)
    : title_(make_label(title, "heading")), hint_(make_paragraph(hint, "muted")), buttons_(row_of({nullptr, nullptr})) {
  title_->setAlignment(Qt::AlignCenter);
  hint_->setAlignment(Qt::AlignCenter);
  auto* layout = new QVBoxLayout(this);
  layout->setContentsMargins(24, 0, 24, 0);
  layout->addStretch();
  layout->addWidget(new IconView(icon, 32), 0, Qt::AlignCenter);
  layout->addSpacing(4);
  layout->addWidget(title_);
  layout->addWidget(hint_);
  layout->addSpacing(6);
  layout->addLayout(buttons_);
  layout->addStretch();
}

void Placeholder::add_button(QPushButton* button) { buttons_->insertWidget(buttons_->count() - 1, button); }

void Placeholder::set_text(const QString& title, const QString& hint) {
  title_->setText(title);
  hint_->setText(hint);
}

}  // namespace lockstep::ui
