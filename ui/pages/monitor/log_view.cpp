#include "ui/pages/monitor/log_view.h"

#include <QAction>
#include <QBoxLayout>
#include <QCheckBox>
#include <QHeaderView>
#include <QLineEdit>
#include <QPainter>
#include <QPushButton>
#include <QTableView>

#include "ui/state/session.h"
#include "ui/state/text.h"
#include "ui/widgets/painted_cell.h"
#include "ui/widgets/painting.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {

LogView::Filter::Filter(LogModel& log) : log_(log) {
  setSourceModel(&log);
  setFilterKeyColumn(-1);
  setFilterCaseSensitivity(Qt::CaseInsensitive);
}

void LogView::Filter::narrow(std::optional<int> rank, bool only_problems) {
  rank_ = rank;
  only_problems_ = only_problems;
  invalidateRowsFilter();
}

bool LogView::Filter::filterAcceptsRow(int row, const QModelIndex& parent) const {
  const LogEntry& line = log_.rows().at(row);
  if ((rank_ && line.rank != rank_) || (only_problems_ && line.tone < Tone::Warning)) return false;
  return QSortFilterProxyModel::filterAcceptsRow(row, parent);
}

LogView::LogView(Session& session)
    : Card("Log"),
      session_(session),
      filtered_(session.log),
      only_rank_(new QCheckBox),
      only_problems_(new QCheckBox("Only verdicts and failures")),
      table_(make_table(&filtered_, "Log")) {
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
  QAction* copy_action = addAction("Copy", QKeySequence::Copy, this, &LogView::copy);
  copy_action->setToolTip("Copies the selected lines, or else all that are shown");
  copy_action->setShortcutContext(Qt::WidgetWithChildrenShortcut);
  for (QCheckBox* box : {only_rank_, only_problems_}) {
    header()->addWidget(box);
    header()->addSpacing(8);
    connect(box, &QCheckBox::toggled, this, &LogView::narrow);
  }
  header()->addWidget(filter);
  header()->addWidget(make_button(copy_action));

  table_->setSelectionMode(QAbstractItemView::ExtendedSelection);
  table_->verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 8);
  table_->setColumnWidth(LogModel::TimeColumn, text_width("88:88:88") + 28);
  table_->setColumnWidth(LogModel::SourceColumn, text_width("a-long-host-name · rank 88"));
  table_->setItemDelegate(
      new PaintedCell(table_, [this](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
        const LogEntry& entry = filtered_.entry(index);
        if (entry.rank && entry.rank == session_.selection.rank()) {
          painter.fillRect(cell.adjusted(-kCellPadding, 0, kCellPadding, 0), tint(Tone::Accent, 0.07F));
        }
        const QString text = index.data().toString();
        if (index.column() == LogModel::MessageColumn) {
          paint_text(painter, cell, text, font(), color(entry.tone));
        } else {
          paint_figures(painter, cell, text, font(), color(Tone::Muted));
        }
      }));
  follow_end(table_);
  body()->addWidget(table_, 1);
  connect(&session.log, &LogModel::rowsInserted, this, &LogView::show_count);
  connect(&session.log, &LogModel::rowsRemoved, this, &LogView::show_count);
  connect(&session.selection, &Selection::changed, this, &LogView::narrow);
  narrow();
}

void LogView::narrow() {
  const std::optional<int> rank = session_.selection.rank();
  only_rank_->setText(rank ? phrase("Only rank {}", *rank) : "Only the selected rank");
  only_rank_->setEnabled(rank.has_value());
  only_rank_->setToolTip(rank ? "" : "Select a rank in any view first");
  filtered_.narrow(only_rank_->isChecked() ? rank : std::nullopt, only_problems_->isChecked());
  table_->viewport()->update();
  show_count();
}

void LogView::copy() const {
  const QItemSelectionModel& selection = *table_->selectionModel();
  QString text;
  for (int row = 0; row < filtered_.rowCount(); ++row) {
    if (selection.hasSelection() && !selection.isRowSelected(row)) continue;
    const LogEntry& entry = filtered_.entry(filtered_.index(row, 0));
    text += entry.time + "  " + entry.source + "  " + entry.message + "\n";
  }
  copy_text(text);
}

void LogView::show_count() {
  const std::string all = counted(session_.log.rowCount(), "line");
  if (session_.log.rowCount() == 0) {
    set_subtitle("What hosts and ranks write appears here");
  } else {
    set_subtitle(filtered_.rowCount() == session_.log.rowCount() ? to_qt(all)
                                                                 : phrase("{} of {}", filtered_.rowCount(), all));
  }
}

}  // namespace lockstep::ui
