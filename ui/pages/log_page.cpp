#include "ui/pages/log_page.h"

#include <QAction>
#include <QBoxLayout>
#include <QClipboard>
#include <QGuiApplication>
#include <QHeaderView>
#include <QLineEdit>
#include <QPainter>
#include <QPushButton>
#include <QTableView>

#include "ui/models/text.h"
#include "ui/widgets/painted_cell.h"
#include "ui/widgets/painting.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {

LogPage::LogPage(const Job& job) : Card("Log"), log_(job), table_(make_table(&filtered_, "Log")) {
  filtered_.setSourceModel(&log_);
  filtered_.setFilterKeyColumn(-1);
  filtered_.setFilterCaseSensitivity(Qt::CaseInsensitive);

  auto* filter = new QLineEdit;
  filter->setAccessibleName("Filter the log");
  filter->setPlaceholderText("Filter by host, rank or text");
  filter->setClearButtonEnabled(true);
  filter->setFixedWidth(260);
  connect(filter, &QLineEdit::textChanged, this, [this](const QString& text) {
    filtered_.setFilterFixedString(text);
    show_count();
  });
  setFocusProxy(filter);
  QAction* copy_action = addAction("Copy", QKeySequence::Copy, this, &LogPage::copy);
  copy_action->setToolTip("Copies the selected lines, or else all that are shown");
  header()->addWidget(filter);
  header()->addWidget(make_button(copy_action));

  table_->setSelectionMode(QAbstractItemView::ExtendedSelection);
  table_->verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 8);
  table_->setColumnWidth(LogModel::TimeColumn, text_width("88:88:88") + 28);
  table_->setColumnWidth(LogModel::SourceColumn, text_width("a-long-host-name · rank 88"));
  paint_column(table_, LogModel::MessageColumn,
               [this](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
                 const LogEntry& entry = log_.row(filtered_.mapToSource(index));
                 paint_text(painter, cell, entry.message, font(), color(entry.tone));
               });
  follow_end(table_);
  body()->addWidget(table_, 1);
  connect(&log_, &LogModel::rowsInserted, this, &LogPage::show_count);
  connect(&log_, &LogModel::rowsRemoved, this, &LogPage::show_count);
  show_count();
}

void LogPage::copy() const {
  const QItemSelectionModel& selection = *table_->selectionModel();
  QString text;
  for (int row = 0; row < filtered_.rowCount(); ++row) {
    if (selection.hasSelection() && !selection.isRowSelected(row)) continue;
    const LogEntry& entry = log_.row(filtered_.mapToSource(filtered_.index(row, 0)));
    text += entry.time + "  " + entry.source + "  " + entry.message + "\n";
  }
  QGuiApplication::clipboard()->setText(text);
}

void LogPage::show_count() {
  const std::string all = counted(log_.rowCount(), "line");
  if (log_.rowCount() == 0) {
    set_subtitle("What hosts and ranks write appears here once a job is launched");
  } else {
    set_subtitle(filtered_.rowCount() == log_.rowCount() ? to_qt(all) : phrase("{} of {}", filtered_.rowCount(), all));
  }
}

}  // namespace lockstep::ui
