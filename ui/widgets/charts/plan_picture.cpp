#include "ui/widgets/charts/plan_picture.h"

#include <QMouseEvent>
#include <QPainter>
#include <QPainterPath>
#include <QToolTip>
#include <algorithm>

#include "ui/item_models/rank_model.h"
#include "ui/state/selection.h"
#include "ui/state/text.h"
#include "ui/widgets/painting.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

constexpr double kPadding = 10;
constexpr double kArrowWidth = 22;
constexpr double kWidestBar = 44;

/// Left out where it would not fit.
void paint_centred(QPainter& painter, const QRectF& area, const QString& text, Tone tone) {
  const QFontMetricsF metrics(small_font());
  const QString shown = metrics.elidedText(text, Qt::ElideRight, area.width());
  if (shown != text && shown.size() < 6) return;
  painter.setFont(small_font());
  painter.setPen(color(tone));
  painter.drawText(area, Qt::AlignCenter | Qt::TextSingleLine, shown);
}

void paint_arrow(QPainter& painter, QPointF centre) {
  painter.setPen(QPen(color(Tone::Muted), 1.4, Qt::SolidLine, Qt::RoundCap, Qt::RoundJoin));
  painter.drawLine(centre - QPointF(6, 0), centre + QPointF(6, 0));
  painter.drawPolyline(QPolygonF({centre + QPointF(2, -4), centre + QPointF(6, 0), centre + QPointF(2, 4)}));
}

}  // namespace

PlanPicture::PlanPicture(const RankModel& ranks, Selection& selection) : ranks_(ranks), selection_(selection) {
  setAccessibleName("Picture of the plan");
  setAccessibleDescription("The table beneath it says the same.");
  setMinimumHeight(fontMetrics().height() * 8);
  connect(&selection, &Selection::changed, this, qOverload<>(&QWidget::update));
}

void PlanPicture::set_plan(const std::optional<JobPlan>& plan) {
  plan_ = plan;
  update();
}

void PlanPicture::paintEvent(QPaintEvent* /*event*/) {
  columns_.clear();
  if (!plan_) return;
  QPainter painter(this);
  painter.setRenderHint(QPainter::Antialiasing);
  int64_t most = 1;
  for (const RankPlan& rank : plan_->ranks)
    most = std::max({most, rank.memory.total_bytes(), rank.memory.capacity_bytes});
  const auto stages = static_cast<double>(plan_->stages.size());
  const double arrow = width() / stages > 4 * kArrowWidth ? kArrowWidth : std::min(3.0, width() / stages / 4);
  const double of_rank = (width() - ((stages - 1) * arrow)) / static_cast<double>(plan_->ranks.size());
  QRectF rest = rect();
  for (int stage = 0; stage < std::ssize(plan_->stages); ++stage) {
    const QRectF between = take_left(rest, stage == 0 ? 0 : arrow);
    if (between.width() == kArrowWidth) paint_arrow(painter, between.center());
    paint_stage(painter, *plan_, stage, take_left(rest, of_rank * plan_->stages[stage].ranks.size()),
                static_cast<double>(most));
  }
}

void PlanPicture::paint_stage(QPainter& painter, const JobPlan& plan, int stage, const QRectF& box,
                              double scale_bytes) {
  const StagePlan& part = plan.stages[stage];
  const double line = fontMetrics().height() + 2;
  const double padding = std::min(kPadding, box.width() / 12);
  paint_rounded(painter, box, 8, fill_color());
  QRectF inner = box.adjusted(padding, 6, -padding, -5);
  const QRectF title(inner.topLeft(), QSizeF(inner.width(), line));
  if (const QString name = phrase("Stage {}", stage); title.width() > fontMetrics().horizontalAdvance(name) + 4) {
    paint_centred(painter, title, name + " · " + layers_text(part.layers), Tone::Text);
  }
  inner.setTop(title.bottom());
  const double of_rank = inner.width() / part.ranks.size();
  double host_left = inner.left();
  for (int rank = part.ranks.begin; rank < part.ranks.end; ++rank) {
    const QRectF column = take_left(inner, of_rank).adjusted(0, 0, 0, -line - 3);
    paint_rank(painter, plan.ranks[rank], columns_.emplace_back(column), scale_bytes);
    if (rank + 1 < part.ranks.end && plan.ranks[rank + 1].host == plan.ranks[rank].host) continue;
    const QRectF host(QPointF(std::exchange(host_left, column.right()), column.bottom() + 2),
                      QPointF(column.right(), inner.bottom()));
    const double inset = std::min(4.0, host.width() / 8);
    painter.fillRect(QRectF(host.left() + inset, host.top(), host.width() - (2 * inset), 1), tint(Tone::Muted, 0.5F));
    paint_centred(painter, host.adjusted(0, 2, 0, 0), to_qt(plan.ranks[rank].host), Tone::Text);
  }
}

void PlanPicture::paint_rank(QPainter& painter, const RankPlan& rank, const QRectF& column, double scale_bytes) {
  const double line = fontMetrics().height() + 2;
  const MemoryPlan& memory = rank.memory;
  const bool fits = memory.total_bytes() <= memory.capacity_bytes;
  if (selection_.rank() == rank.rank) paint_rounded(painter, column, 6, tint(Tone::Accent, 0.22F));
  const double bar_width = std::min(kWidestBar, column.width() * 0.72);
  const QRectF bar(column.center().x() - (bar_width / 2), column.top() + line, bar_width, column.height() - (2 * line));
  const auto height_of = [&](int64_t bytes) { return bar.height() * static_cast<double>(bytes) / scale_bytes; };
  const double limit = bar.bottom() - height_of(memory.capacity_bytes);
  const double top = std::min(limit, bar.bottom() - height_of(memory.total_bytes()));

  QPainterPath outline;
  outline.addRoundedRect(QRectF(QPointF(bar.left(), top), bar.bottomRight()), std::min(4.0, bar_width / 4),
                         std::min(4.0, bar_width / 4));
  painter.save();
  painter.fillPath(outline, surface_color());
  painter.setClipPath(outline);
  const MemoryUse use = planned_use(memory);
  double base = bar.bottom();
  for (int part = 0; part < kMemoryParts; ++part) {
    base -= height_of(use[part]);
    painter.fillRect(QRectF(bar.left(), base, bar_width, height_of(use[part])), memory_color(part));
  }
  painter.restore();
  if (bar_width > 8) painter.strokePath(outline, QPen(tint(Tone::Muted, 0.4F), 1));
  if (!fits) painter.fillRect(QRectF(bar.left() - (bar_width / 8), limit - 1, bar_width * 1.25, 2), color(Tone::Bad));

  const double percent = 100.0 * static_cast<double>(memory.total_bytes()) /
                         static_cast<double>(std::max<int64_t>(memory.capacity_bytes, 1));
  paint_centred(painter, {column.left(), top - line, column.width(), line},
                percent < 1 ? "under 1%" : phrase("{:.0f}%", percent), fits ? Tone::Muted : Tone::Bad);
  paint_centred(painter, {column.left(), bar.bottom(), column.width(), line},
                rank.device.kind == DeviceKind::Cuda ? to_qt(label(rank.device)) : phrase("Rank {}", rank.rank),
                Tone::Muted);
}

std::optional<int> PlanPicture::rank_at(QPointF point) const {
  const auto found = std::ranges::find_if(columns_, [&](const QRectF& column) { return column.contains(point); });
  return found == columns_.end() ? std::nullopt : std::optional(static_cast<int>(found - columns_.begin()));
}

void PlanPicture::mousePressEvent(QMouseEvent* event) { selection_.select(rank_at(event->position())); }

bool PlanPicture::event(QEvent* event) {
  if (event->type() != QEvent::ToolTip) return QWidget::event(event);
  const auto* help = static_cast<QHelpEvent*>(event);
  const QModelIndex cell = ranks_.index(rank_at(help->pos()).value_or(-1), RankModel::PlanColumn);
  QToolTip::showText(help->globalPos(), plain_tip(cell.data(Qt::AccessibleTextRole).toString()), this);
  return true;
}

}  // namespace lockstep::ui
