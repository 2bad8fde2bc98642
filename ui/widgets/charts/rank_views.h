#pragma once

#include <functional>

#include "ui/item_models/table_model.h"
#include "ui/state/status.h"

class QModelIndex;
class QTableView;

// Tables whose cells are painted. Each cell's text in the model says the same, for tool tips and screen readers.
namespace lockstep::ui {

class RankModel;
class Selection;

/// For a table with a row for each rank: its selected row is the selected rank.
void share_selection(QTableView& table, Selection& selection);

void paint_status_column(QTableView* table, int column, std::function<Status(const QModelIndex&)> status_of);

struct HostRow {
  QString name;
  Status status;

  static QString text(const HostRow& host, int column) {
    return column == 0 ? host.name : (host.status.word + " " + host.status.detail).trimmed();
  }
};

/// Each host's stage, with a bar while it copies or downloads.
QTableView* make_host_progress_table(TableModel<HostRow>& hosts);

/// Each rank's place, layers and progress, and its planned memory against what it may use.
QTableView* make_plan_table(RankModel& ranks, Selection& selection);

/// Each rank's state, position and memory.
QTableView* make_monitor_table(RankModel& ranks, Selection& selection);

/// A stacked bar for each rank, with a mark at its peak.
QTableView* make_memory_bars(RankModel& ranks, Selection& selection);

/// A lane for each rank: what it does, and where in the forward pass.
QTableView* make_rank_lanes(RankModel& ranks, Selection& selection);

}  // namespace lockstep::ui
