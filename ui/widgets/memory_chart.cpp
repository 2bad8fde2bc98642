#include "ui/widgets/memory_chart.h"

#include <QGraphicsLayout>
#include <QLineSeries>
#include <QValueAxis>
#include <algorithm>
#include <cmath>

#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

/// The time axis grows in steps as the history fills.
constexpr double kSpanStepSeconds = 20;

}  // namespace

MemoryChart::MemoryChart(const MemoryHistory& history)
    : history_(history), time_axis_(new QValueAxis), memory_axis_(new QValueAxis) {
  setAccessibleName("Memory over the last minute");
  setProperty("look", "flat");
  setRenderHint(QPainter::Antialiasing);
  setFocusPolicy(Qt::NoFocus);
  setMinimumHeight(84);
  chart()->legend()->hide();
  chart()->setBackgroundVisible(false);
  chart()->setMargins({3, 2, 0, 2});
  chart()->layout()->setContentsMargins(0, 0, 0, 0);
  chart()->addAxis(time_axis_, Qt::AlignBottom);
  chart()->addAxis(memory_axis_, Qt::AlignLeft);

  time_axis_->setLabelFormat("%.0f s");
  time_axis_->setGridLineVisible(false);
  memory_axis_->setTickCount(3);
  for (QValueAxis* axis : {time_axis_, memory_axis_}) {
    axis->setLineVisible(false);
    axis->setTruncateLabels(false);
  }
}

QSize MemoryChart::sizeHint() const { return {300, minimumHeight()}; }

void MemoryChart::refresh() {
  if (!isVisible()) return;
  std::vector<MemoryHistory::Run> runs = history_.runs();
  double most_bytes = 0;
  double span_seconds = kSpanStepSeconds;
  for (const MemoryHistory::Run& run : runs) {
    for (const QPointF& point : run.points) most_bytes = std::max(most_bytes, point.y());
    span_seconds = std::max(span_seconds, -run.points.front().x());
  }
  time_axis_->setRange(-kSpanStepSeconds * std::ceil(span_seconds / kSpanStepSeconds), 0);
  const double unit = scale_to(most_bytes);
  set_line_count(std::ssize(runs));
  const QList<QAbstractSeries*> lines = chart()->series();
  for (qsizetype index = 0; index < lines.size(); ++index) {
    MemoryHistory::Run& run = runs[index];
    for (QPointF& point : run.points) point.ry() /= unit;
    auto* line = qobject_cast<QLineSeries*>(lines[index]);
    line->setPen(QPen(rank_color(run.rank), 1.8, Qt::SolidLine, Qt::RoundCap, Qt::RoundJoin));
    line->replace(run.points);
  }
  for (QValueAxis* axis : {time_axis_, memory_axis_}) {
    axis->setLabelsFont(small_font());
    axis->setLabelsColor(color(Tone::Muted));
    axis->setGridLineColor(border_color());
  }
}

double MemoryChart::scale_to(double most_bytes) {
  const bool gibibytes = most_bytes > 0x1p30;
  const double unit = gibibytes ? 0x1p30 : 0x1p20;
  const double half = std::max(most_bytes / unit * 1.05 / 2, 1.0);
  double step = std::pow(10, std::floor(std::log10(half)));
  if (step >= 10 && half < 3 * step) step /= 2;
  memory_axis_->setRange(0, 2 * step * std::ceil(half / step));
  memory_axis_->setLabelFormat(gibibytes ? "%.0f GiB" : "%.0f MiB");
  memory_axis_->setLabelsVisible(most_bytes > 0);
  return unit;
}

void MemoryChart::set_line_count(qsizetype count) {
  while (chart()->series().size() > count) {
    const std::unique_ptr<QAbstractSeries> spare(chart()->series().constLast());
    chart()->removeSeries(spare.get());
  }
  while (chart()->series().size() < count) {
    auto* line = new QLineSeries;
    chart()->addSeries(line);
    line->attachAxis(time_axis_);
    line->attachAxis(memory_axis_);
  }
}

void MemoryChart::showEvent(QShowEvent* event) {
  QChartView::showEvent(event);
  refresh();
}

void MemoryChart::changeEvent(QEvent* event) {
  QChartView::changeEvent(event);
  if (event->type() == QEvent::StyleChange) refresh();
}

}  // namespace lockstep::ui
