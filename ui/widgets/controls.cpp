#include "ui/widgets/controls.h"

#include <QAction>
#include <QBoxLayout>
#include <QFileDialog>
#include <QHeaderView>
#include <QLabel>
#include <QMessageBox>
#include <QPainter>
#include <QPushButton>
#include <QScrollBar>
#include <QTableView>
#include <algorithm>
#include <memory>

#include "ui/models/text.h"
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
    button->setText(action->iconText());
    button->setToolTip(action->toolTip());
    button->setAccessibleDescription(action->statusTip());
    button->setEnabled(action->isEnabled());
  };
  follow();
  QObject::connect(action, &QAction::changed, button, follow);
  QObject::connect(button, &QPushButton::clicked, action, &QAction::trigger);
  return button;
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

QWidget* ask(QWidget* parent, const QString& question, const QString& explanation, const std::vector<Choice>& choices) {
  auto* box = new QMessageBox(parent);
  box->setAttribute(Qt::WA_DeleteOnClose);
  box->setWindowTitle("Lockstep");
  box->setIconPixmap(make_icon(Icon::Alert, Tone::Warning).pixmap(QSize(32, 32), box->devicePixelRatio()));
  box->setTextFormat(Qt::RichText);
  box->setTextInteractionFlags(Qt::TextSelectableByMouse);
  box->setText("<p><b>" + question.toHtmlEscaped() + "</b></p>" + plain_tip(explanation));
  for (const Choice& choice : choices) {
    const bool safe = &choice == &choices.back();
    QPushButton* button = box->addButton(choice.text, safe ? QMessageBox::RejectRole : QMessageBox::AcceptRole);
    if (safe) {
      box->setDefaultButton(button);
      box->setEscapeButton(button);
    }
    // Queued, so that the dialog has gone before the action opens another one or closes the window.
    QObject::connect(box, &QDialog::finished, parent, [box, button, safe, parent, action = choice.action] {
      const bool chosen = box->clickedButton() == nullptr ? safe : box->clickedButton() == button;
      if (chosen && action) QMetaObject::invokeMethod(parent, action, Qt::QueuedConnection);
    });
  }
  box->open();
  return box;
}

void pick_path(QWidget* parent, const QString& title, PathKind kind, const QString& suggestion,
               const std::function<void(const QString&)>& picked) {
  auto* dialog = new QFileDialog(parent, title);
  dialog->setAttribute(Qt::WA_DeleteOnClose);
  dialog->resize(820, 480);
  if (kind == PathKind::FileToSave) {
    dialog->setAcceptMode(QFileDialog::AcceptSave);
  } else {
    dialog->setFileMode(kind == PathKind::Folder ? QFileDialog::Directory : QFileDialog::ExistingFile);
  }
  dialog->selectFile(suggestion);
  QObject::connect(dialog, &QFileDialog::fileSelected, parent, picked, Qt::QueuedConnection);
  dialog->open();
}

Card::Card(const QString& title)
    : title_(make_label(title, "heading")),
      subtitle_(make_label({}, "caption")),
      header_(new QHBoxLayout),
      body_(new QVBoxLayout(this)) {
  setProperty("look", "card");
  subtitle_->setMinimumWidth(1);
  header_->setSpacing(8);
  header_->addWidget(title_);
  header_->addWidget(subtitle_, 1);
  body_->setContentsMargins(16, 12, 16, 12);
  body_->setSpacing(8);
  body_->addLayout(header_);
}

void Card::set_title(const QString& title) { title_->setText(title); }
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
    : title_(make_label(title, "heading")), hint_(make_paragraph(hint, "muted")) {
  title_->setAlignment(Qt::AlignCenter);
  hint_->setAlignment(Qt::AlignCenter);
  auto* layout = new QVBoxLayout(this);
  layout->setContentsMargins(24, 0, 24, 0);
  layout->addStretch();
  layout->addWidget(new IconView(icon, 32), 0, Qt::AlignCenter);
  layout->addSpacing(4);
  layout->addWidget(title_);
  layout->addWidget(hint_);
  layout->addStretch();
}

void Placeholder::set_text(const QString& title, const QString& hint) {
  title_->setText(title);
  hint_->setText(hint);
}

}  // namespace lockstep::ui
