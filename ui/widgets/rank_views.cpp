#include "ui/widgets/rank_views.h"

#include <QApplication>
#include <QHeaderView>
#include <QPainter>
#include <QPainterPath>
#include <QTableView>
#include <algorithm>
#include <functional>

#include "engine/base/units.h"
#include "ui/models/host_models.h"
#include "ui/models/rank_model.h"
#include "ui/models/text.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/painted_cell.h"
#include "ui/widgets/painting.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

constexpr QSizeF kSwatch(9, 9);

QString cell_text(const QModelIndex& index, RankModel::Column column) {
  return index.siblingAtColumn(column).data().toString();
}

/// Takes `width` off the left of `area`.
QRectF take_left(QRectF& area, double width) {
  const QRectF left(area.topLeft(), QSizeF(std::min(width, area.width()), area.height()));
  area.setLeft(left.right());
  return left;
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

void paint_memory_parts(QPainter& painter, const QRectF& bar, const MemoryPlan& memory, double pixels_per_byte) {
  QPainterPath outline;
  outline.addRoundedRect(bar, 3, 3);
  painter.save();
  painter.setRenderHint(QPainter::Antialiasing);
  painter.setClipPath(outline, Qt::IntersectClip);
  QRectF rest = bar;
  int index = 0;
  for (const MemoryPart& part : kMemoryParts) {
    painter.fillRect(take_left(rest, static_cast<double>(memory.*part.bytes) * pixels_per_byte), memory_color(index++));
  }
  painter.restore();
}

void paint_mark(QPainter& painter, const QRectF& bar, double x, const QColor& ink) {
  paint_rounded(
      painter,
      {std::clamp(x - 1, bar.left(), std::max(bar.left(), bar.right() - 2)), bar.top() - 3, 2, bar.height() + 6}, 1,
      ink);
}

void paint_planned_memory(QPainter& painter, QRectF cell, const RankRow& rank, const QString& figure) {
  const MemoryPlan& memory = rank.plan.memory;
  const bool fits = memory.total_bytes() <= memory.capacity_bytes;
  const QRectF bar = band(take_left(cell, cell.width() - text_width("888.8 MiB of 888.8 MiB")), 10);
  const double scale =
      bar.width() / static_cast<double>(std::max({memory.total_bytes(), memory.capacity_bytes, int64_t{1}}));
  paint_rounded(painter, bar, 3, fill_color());
  paint_memory_parts(painter, bar, memory, scale);
  if (!fits)
    paint_mark(painter, bar, bar.left() + (static_cast<double>(memory.capacity_bytes) * scale), color(Tone::Bad));
  paint_text(painter, cell, figure, small_font(), color(fits ? Tone::Text : Tone::Bad), Qt::AlignRight);
}

/// All bars share one scale. It reaches a GPU's capacity, but not a host's RAM, which would dwarf them.
int64_t memory_scale_bytes(const RankModel& ranks) {
  int64_t most = 1;
  for (const RankRow& rank : ranks.rows()) {
    const int64_t capacity = rank.plan.device.kind == DeviceKind::Cuda ? rank.plan.device.total_bytes : 0;
    most = std::max({most, rank.plan.memory.total_bytes(), rank.used_bytes.value_or(0), capacity});
  }
  return most;
}

void paint_memory_usage(QPainter& painter, QRectF cell, const RankModel& ranks, const QModelIndex& index) {
  const RankRow& rank = ranks.row(index);
  paint_rank_name(painter, take_left(cell, text_width("Rank 888") + kCellPadding), rank.plan.rank, small_font());
  const QRectF bar = band(take_left(cell, cell.width() - text_width("8888.8 MiB")), 10);
  const double scale = bar.width() / static_cast<double>(memory_scale_bytes(ranks));
  if (rank.plan.device.kind == DeviceKind::Cuda) {
    const QSizeF size(static_cast<double>(rank.plan.device.total_bytes) * scale, bar.height());
    paint_rounded(painter, {bar.topLeft(), size}, 3, fill_color());
  }
  painter.setOpacity(rank.used_bytes ? 1 : 0.35);
  paint_memory_parts(painter, bar, rank.plan.memory, scale);
  painter.setOpacity(1);
  if (rank.used_bytes)
    paint_mark(painter, bar, bar.left() + (static_cast<double>(*rank.used_bytes) * scale), color(Tone::Text));
  paint_text(painter, cell, index.data().toString(), small_font(), color(rank.used_bytes ? Tone::Text : Tone::Muted),
             Qt::AlignRight);
}

/// A cell for the embedding, each layer and the logits. Those of other stages are only a thin line.
void paint_pass(QPainter& painter, const QRectF& track, const RankRow& rank) {
  const double unit = track.width() / rank.pass_length;
  const double gap = unit > 5 ? 2 : 0;
  const double reached = rank.pass_position.value_or(0);
  const Tone tone = rank.current ? rank.status.tone : Tone::Muted;
  painter.fillRect(band(track, 1), border_color());
  for (int at = rank.own_pass.begin; at < rank.own_pass.end; ++at) {
    QRectF cell(track.left() + (at * unit), track.top(), unit - gap, track.height());
    painter.fillRect(cell.adjusted(0, 0, gap, 0), tone == Tone::Bad ? tint(tone) : surface_color());
    paint_rounded(painter, cell, gap, border_color());
    cell.setWidth(cell.width() * std::clamp(reached - at, 0.0, 1.0));
    paint_rounded(painter, cell, gap, tint(tone, tone == Tone::Muted ? 0.35F : 0.7F));
  }
  if (rank.pass_position) paint_mark(painter, track, track.left() + (reached * unit) - (gap / 2), color(tone));
}

int lane_height() { return (QFontMetrics(QApplication::font()).height() * 2) + 28; }

void paint_lane(QPainter& painter, const QRectF& cell, const RankRow& rank, const QString& place) {
  if (rank.status.tone == Tone::Bad)
    paint_rounded(painter, cell.adjusted(-kCellPadding, 1, kCellPadding, -1), 7, tint(Tone::Bad));
  const double line = (cell.height() - 24) / 2;
  QRectF names(cell.left(), cell.top() + 4, cell.width(), line);
  QRectF where = names.translated(0, line);
  paint_status(painter, names.adjusted(names.width() - status_width(rank.status), 0, 0, 0), rank.status);
  names.setRight(names.right() - status_width(rank.status) - kCellPadding);
  names = paint_rank_name(painter, names, rank.plan.rank, strong_font());
  paint_text(painter, names, place, QApplication::font(), color(Tone::Muted));
  const QColor ink = color(rank.current ? Tone::Text : Tone::Muted);
  where = paint_text(painter, where, rank.collective, small_font(), color(Tone::Muted), Qt::AlignRight);
  paint_text(painter, where, rank.position, small_font(), ink);
  paint_pass(painter, {cell.left(), where.bottom() + 5, cell.width(), 6}, rank);
}

QTableView* make_single_column(RankModel& ranks, const QString& name, int column, int row_height) {
  QTableView* table = make_table(&ranks, name);
  for (int other = 0; other < ranks.columnCount(); ++other) table->setColumnHidden(other, other != column);
  table->horizontalHeader()->hide();
  table->verticalHeader()->setDefaultSectionSize(row_height);
  table->setSelectionMode(QAbstractItemView::NoSelection);
  table->setMinimumHeight(row_height);
  return table;
}

class Legend : public QWidget {
 public:
  using Painter = std::function<void(QPainter&, QRectF line)>;

  explicit Legend(Painter paint) : paint_(std::move(paint)) { setFixedHeight(fontMetrics().height() + 2); }

 protected:
  void paintEvent(QPaintEvent* /*event*/) override {
    QPainter painter(this);
    paint_(painter, QRectF(rect()).adjusted(kCellPadding, 0, 0, 0));
  }

 private:
  Painter paint_;
};

/// Takes a swatch and its name off the left of `line`.
void paint_key(QPainter& painter, QRectF& line, QSizeF swatch, const QColor& ink, const QString& name) {
  paint_rounded(painter, band(take_left(line, swatch.width()), swatch.height()), 2, ink);
  line = paint_text(painter, line.adjusted(5, 0, 0, 0), name, small_font(), color(Tone::Muted)).adjusted(3, 0, 0, 0);
}

}  // namespace

QTableView* make_host_progress_table(HostProgressModel& hosts) {
  QTableView* table = make_table(&hosts, "Progress of hosts");
  table->setColumnWidth(HostProgressModel::NameColumn, text_width("a-long-host.example.org"));
  paint_column(table, HostProgressModel::StatusColumn,
               [&hosts](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
                 const Status& status = hosts.row(index).status;
                 const QRectF rest = paint_progress(painter, cell, status, text_width("Downloading") + 40, 160);
                 paint_text(painter, rest, status.detail, small_font(), color(Tone::Muted));
               });
  return table;
}

QTableView* make_plan_table(RankModel& ranks) {
  QTableView* table = make_table(&ranks, "Plan and progress of ranks");
  table->hideColumn(RankModel::UsageColumn);
  table->hideColumn(RankModel::LaneColumn);
  table->setColumnWidth(RankModel::RankColumn, text_width("Rank 888") + 26);
  table->setColumnWidth(RankModel::PlaceColumn, text_width("this computer · GPU 0") + 20);
  table->setColumnWidth(RankModel::LayersColumn, text_width("100–125") + 16);
  table->setColumnWidth(RankModel::StatusColumn, text_width("Communicating") + 64);
  paint_column(table, RankModel::RankColumn, [](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
    paint_rank_name(painter, cell, index.row(), QApplication::font());
  });
  paint_column(table, RankModel::StatusColumn,
               [&ranks](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
                 paint_progress(painter, cell, ranks.row(index).status, text_width("Loading") + 36, cell.width());
               });
  paint_column(table, RankModel::PlanColumn, [&ranks](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
    paint_planned_memory(painter, cell, ranks.row(index), index.data().toString());
  });
  return table;
}

QTableView* make_memory_bars(RankModel& ranks) {
  const int row_height = QFontMetrics(QApplication::font()).height() + 5;
  QTableView* table = make_single_column(ranks, "Memory of each rank", RankModel::UsageColumn, row_height);
  paint_column(table, RankModel::UsageColumn,
               [&ranks](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
                 paint_memory_usage(painter, cell, ranks, index);
               });
  return table;
}

QWidget* make_plan_legend(const RankModel& ranks) {
  auto* legend = new Legend([&ranks](QPainter& painter, QRectF line) {
    if (ranks.rows().empty()) return;
    line = paint_text(painter, line, "All ranks together:", small_font(), color(Tone::Muted));
    int index = 0;
    for (const MemoryPart& part : kMemoryParts) {
      int64_t total_bytes = 0;
      for (const RankRow& rank : ranks.rows()) total_bytes += rank.plan.memory.*part.bytes;
      paint_key(painter, line, kSwatch, memory_color(index++), phrase("{} {}", part.name, format_bytes(total_bytes)));
    }
  });
  QObject::connect(&ranks, &RankModel::rowsInserted, legend, qOverload<>(&QWidget::update));
  QObject::connect(&ranks, &RankModel::rowsRemoved, legend, qOverload<>(&QWidget::update));
  return legend;
}

QWidget* make_usage_legend() {
  return new Legend([](QPainter& painter, QRectF line) {
    int index = 0;
    for (const MemoryPart& part : kMemoryParts) paint_key(painter, line, kSwatch, memory_color(index++), part.name);
    paint_key(painter, line, {2, 12}, color(Tone::Text), "In use");
  });
}

QTableView* make_rank_lanes(RankModel& ranks) {
  QTableView* table = make_single_column(ranks, "Rank lanes", RankModel::LaneColumn, lane_height());
  paint_column(table, RankModel::LaneColumn, [&ranks](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
    paint_lane(painter, cell, ranks.row(index), cell_text(index, RankModel::PlaceColumn));
  });
  return table;
}

}  // namespace lockstep::ui
