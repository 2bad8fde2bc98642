#include "ui/widgets/charts/rank_views.h"

#include <QApplication>
#include <QHeaderView>
#include <QPainter>
#include <QPainterPath>
#include <QTableView>
#include <algorithm>
#include <functional>

#include "ui/item_models/rank_model.h"
#include "ui/state/selection.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/painted_cell.h"
#include "ui/widgets/painting.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

QString cell_text(const QModelIndex& index, RankModel::Column column) {
  return index.siblingAtColumn(column).data().toString();
}

/// Returns what is left of the cell.
QRectF paint_progress(QPainter& painter, QRectF cell, const Status& status, double word_width, double bar_width) {
  if (!status.progress) return paint_status(painter, cell, status);
  paint_status(painter, take_left(cell, word_width), status);
  QRectF bar = band(take_left(cell, bar_width), 6);
  paint_rounded(painter, bar, 3, border_color());
  bar.setWidth(bar.width() * *status.progress);
  paint_rounded(painter, bar, 3, color(status.tone));
  return cell.adjusted(kCellPadding, 0, 0, 0);
}

void paint_mark(QPainter& painter, const QRectF& bar, double x, const QColor& ink) {
  const double left = std::clamp(x - 1, bar.left(), std::max(bar.left(), bar.right() - 2));
  paint_rounded(painter, {left, bar.top() - 3, 2, bar.height() + 6}, 1, ink);
}

/// A GPU's bar lies in a track as long as its memory. A CPU rank's is its plan.
void paint_memory_usage(QPainter& painter, QRectF cell, const RankModel& ranks, const QModelIndex& index) {
  const RankRow& rank = ranks.row(index);
  const bool on_gpu = rank.plan.device.kind == DeviceKind::Cuda;
  const QRectF bar = band(take_left(cell, cell.width() - text_width(on_gpu ? "88.8 / 888.8 GiB" : "8888.8 MiB")), 10);
  const double scale = bar.width() / static_cast<double>(ranks.scale_bytes());
  const auto at = [&](int64_t bytes) { return bar.left() + (static_cast<double>(bytes) * scale); };
  if (on_gpu)
    paint_rounded(painter, {bar.topLeft(), QPointF(at(rank.plan.device.total_bytes), bar.bottom())}, 3, border_color());
  QPainterPath outline;
  outline.addRoundedRect(bar, 3, 3);
  painter.save();
  painter.setRenderHint(QPainter::Antialiasing);
  painter.setClipPath(outline, Qt::IntersectClip);
  painter.setOpacity(rank.use ? 1 : 0.35);
  const MemoryUse use = rank.use.value_or(planned_use(rank.plan.memory));
  QRectF rest = bar;
  for (int part = 0; part < kMemoryParts; ++part) {
    painter.fillRect(take_left(rest, static_cast<double>(use[part]) * scale), memory_color(part));
  }
  painter.restore();
  if (rank.peak_bytes > 0) paint_mark(painter, bar, at(rank.peak_bytes), color(Tone::Text));
  paint_figures(painter, cell, index.data().toString(), small_font(), color(rank.used_bytes ? Tone::Text : Tone::Muted),
                Qt::AlignRight);
}

/// A cell for the embedding, each layer and the logits. Those of other stages are only a thin line.
void paint_pass(QPainter& painter, const QRectF& track, const RankRow& rank) {
  const double unit = track.width() / rank.pass_length;
  const double gap = unit > 5 ? 2 : 0;
  const double reached = rank.pass_position.value_or(0);
  const Tone tone = rank.current ? rank.status.tone : Tone::Muted;
  const QRectF line = band(track, 1);
  painter.fillRect(line.adjusted(0, 0, (rank.own_pass.begin - rank.pass_length) * unit, 0), border_color());
  painter.fillRect(line.adjusted(rank.own_pass.end * unit, 0, 0, 0), border_color());
  for (int at = rank.own_pass.begin; at < rank.own_pass.end; ++at) {
    QRectF cell(track.left() + (at * unit), track.top(), unit - gap, track.height());
    painter.fillRect(cell, border_color());
    cell.setWidth(cell.width() * std::clamp(reached - at, 0.0, 1.0));
    painter.fillRect(cell, tint(tone, tone == Tone::Muted ? 0.35F : 0.7F));
  }
  if (rank.pass_position) paint_mark(painter, track, track.left() + (reached * unit) - (gap / 2), color(tone));
}

int lane_height() { return (QFontMetrics(QApplication::font()).height() * 2) + 28; }

void paint_lane(QPainter& painter, const QRectF& cell, const RankRow& rank, const QModelIndex& index) {
  if (rank.status.tone == Tone::Bad)
    paint_rounded(painter, cell.adjusted(-kCellPadding, 1, kCellPadding, -1), 7, tint(Tone::Bad));
  const double line = (cell.height() - 24) / 2;
  QRectF names(cell.left(), cell.top() + 4, cell.width(), line);
  QRectF where = names.translated(0, line);
  paint_status(painter, names.adjusted(names.width() - status_width(rank.status), 0, 0, 0), rank.status);
  names.setRight(names.right() - status_width(rank.status) - kCellPadding);
  names = paint_rank_name(painter, names, rank.plan.rank, strong_font());
  paint_text(painter, names, cell_text(index, RankModel::PlaceColumn), QApplication::font(), color(Tone::Muted));
  const QColor ink = color(rank.current ? Tone::Text : Tone::Muted);
  where = paint_figures(painter, where, cell_text(index, RankModel::CollectiveColumn), small_font(), color(Tone::Muted),
                        Qt::AlignRight);
  paint_figures(painter, where, cell_text(index, RankModel::PositionColumn), small_font(), ink);
  paint_pass(painter, {cell.left(), where.bottom() + 5, cell.width(), 6}, rank);
}

QTableView* make_rank_table(RankModel& ranks, Selection& selection, const QString& name,
                            std::initializer_list<int> columns) {
  QTableView* table = make_table(&ranks, name);
  show_columns(*table, columns);
  share_selection(*table, selection);
  table->setColumnWidth(RankModel::RankColumn, text_width("Rank 888") + 30);
  table->setColumnWidth(RankModel::PlaceColumn, text_width("a-long-host · GPU 0") + 24);
  paint_column(table, RankModel::RankColumn, [](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
    paint_rank_name(painter, cell, index.row(), QApplication::font());
  });
  paint_column(table, RankModel::StatusColumn,
               [&ranks](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
                 paint_progress(painter, cell, ranks.row(index).status, text_width("Loading") + 36, cell.width());
               });
  paint_column(table, RankModel::UsageColumn,
               [&ranks](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
                 paint_memory_usage(painter, cell, ranks, index);
               });
  return table;
}

QTableView* without_header(QTableView* table, int row_height) {
  table->horizontalHeader()->hide();
  table->verticalHeader()->setDefaultSectionSize(row_height);
  table->setMinimumHeight(row_height);
  return table;
}

}  // namespace

void share_selection(QTableView& table, Selection& selection) {
  QItemSelectionModel* rows = table.selectionModel();
  QObject::connect(rows, &QItemSelectionModel::selectionChanged, &table, [&selection](const QItemSelection& chosen) {
    if (!chosen.isEmpty()) selection.select(chosen.first().top());
  });
  const auto follow = [&table, &selection, rows] {
    const QModelIndex row = table.model()->index(selection.rank().value_or(-1), table.columnAt(0));
    if (!row.isValid()) return rows->clearSelection();
    if (rows->rowIntersectsSelection(row.row())) return;
    rows->setCurrentIndex(row, QItemSelectionModel::ClearAndSelect | QItemSelectionModel::Rows);
  };
  QObject::connect(&selection, &Selection::changed, &table, follow);
  QObject::connect(table.model(), &QAbstractItemModel::modelReset, &table, follow);
}

void paint_status_column(QTableView* table, int column, std::function<Status(const QModelIndex&)> status_of) {
  paint_column(table, column,
               [status_of = std::move(status_of)](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
                 paint_progress(painter, cell, status_of(index), text_width("Downloading") + 30, cell.width());
               });
}

QTableView* make_host_progress_table(TableModel<HostRow>& hosts) {
  QTableView* table = make_table(&hosts, "Progress of hosts");
  table->setColumnWidth(0, text_width("a-long-host.example.org"));
  paint_column(table, 1, [&hosts](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
    const Status& status = hosts.row(index).status;
    const QRectF rest = paint_progress(painter, cell, status, text_width("Downloading") + 40, 160);
    paint_text(painter, rest, status.detail, small_font(), color(Tone::Muted));
  });
  return table;
}

QTableView* make_plan_table(RankModel& ranks, Selection& selection) {
  QTableView* table = make_rank_table(ranks, selection, "Plan and progress of ranks",
                                      {RankModel::RankColumn, RankModel::PlaceColumn, RankModel::StageColumn,
                                       RankModel::StatusColumn, RankModel::PlanColumn});
  table->setColumnWidth(RankModel::StageColumn, text_width("88 · layers 88–125") + 20);
  table->setColumnWidth(RankModel::StatusColumn, text_width("Communicating") + 76);
  return table;
}

QTableView* make_monitor_table(RankModel& ranks, Selection& selection) {
  QTableView* table = make_rank_table(
      ranks, selection, "Ranks",
      {RankModel::RankColumn, RankModel::PlaceColumn, RankModel::StatusColumn, RankModel::PositionColumn,
       RankModel::CollectiveColumn, RankModel::TimeColumn, RankModel::UsageColumn});
  table->setColumnWidth(RankModel::StatusColumn, text_width("Communicating") + 46);
  table->setColumnWidth(RankModel::PositionColumn, text_width("Step 8,888 · layer 88, attention output") + 20);
  table->setColumnWidth(RankModel::CollectiveColumn, text_width("before all-gather 888,888") + 16);
  table->setColumnWidth(RankModel::TimeColumn, text_width("Time there") + 10);
  for (const int column : {RankModel::PositionColumn, RankModel::CollectiveColumn, RankModel::TimeColumn}) {
    paint_column(table, column, [&ranks](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
      paint_figures(painter, cell, index.data().toString(), QApplication::font(),
                    color(ranks.row(index).current ? Tone::Text : Tone::Muted));
    });
  }
  return table;
}

QTableView* make_memory_bars(RankModel& ranks, Selection& selection) {
  QTableView* table =
      make_rank_table(ranks, selection, "Memory of each rank", {RankModel::RankColumn, RankModel::UsageColumn});
  table->setColumnWidth(RankModel::RankColumn, text_width("Rank 888") + 22);
  paint_column(table, RankModel::RankColumn, [](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
    paint_rank_name(painter, cell, index.row(), small_font());
  });
  return without_header(table, table->fontMetrics().height() + 5);
}

QTableView* make_rank_lanes(RankModel& ranks, Selection& selection) {
  QTableView* table = make_rank_table(ranks, selection, "Rank lanes", {RankModel::LaneColumn});
  paint_column(table, RankModel::LaneColumn, [&ranks](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
    paint_lane(painter, cell, ranks.row(index), index);
  });
  return without_header(table, lane_height());
}

}  // namespace lockstep::ui
