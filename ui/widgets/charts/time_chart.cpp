#include "ui/widgets/charts/time_chart.h"

#include <QAreaSeries>
#include <QGraphicsLayout>
#include <QLineSeries>
#include <QTimer>
#include <QValueAxis>
#include <algorithm>
#include <cmath>
#include <utility>

#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

/// The time axis grows in steps as the history fills.
double span_for(double seconds) {
  constexpr double kStep = 30;
  return kStep * std::max(1.0, std::ceil(seconds / kStep));
}

}  // namespace

TimeChart::TimeChart(const QString& name, Unit unit, const History& history,
                     std::function<std::vector<ChartSeries>()> series)
    : unit_(unit),
      history_(history),
      series_(std::move(series)),
      time_axis_(new QValueAxis),
      value_axis_(new QValueAxis) {
  setAccessibleName(name);
  setProperty("look", "flat");
  setRenderHint(QPainter::Antialiasing);
  setViewportUpdateMode(FullViewportUpdate);  // Or a line that has moved leaves specks behind.
  setFocusPolicy(Qt::NoFocus);
  setMinimumHeight(76);
  chart()->legend()->hide();
  chart()->setBackgroundVisible(false);
  chart()->setMargins({0, 2, 0, 0});
  chart()->layout()->setContentsMargins(0, 0, 0, 0);
  chart()->addAxis(time_axis_, Qt::AlignBottom);
  chart()->addAxis(value_axis_, Qt::AlignLeft);
  time_axis_->setLabelFormat("%.0f s");

  time_axis_->setGridLineVisible(false);
  value_axis_->setTickCount(3);
  style_axes();
  connect(&history, &History::changed, this, [this] {
    if (isVisible() && !std::exchange(outdated_, true))
      QTimer::singleShot(delay_milliseconds_, this, &TimeChart::refresh);
  });
}

QSize TimeChart::sizeHint() const { return {240, minimumHeight()}; }

void TimeChart::refresh() {
  outdated_ = false;
  if (!isVisible()) return;
  std::vector<std::pair<QColor, History::Run>> runs;
  std::vector<bool> filled;
  double most = 0;
  for (const ChartSeries& series : series_()) {
    for (History::Run& run : history_.runs(series.measure)) {
      for (const QPointF& point : std::as_const(run)) most = std::max(most, point.y());
      runs.emplace_back(series.color, std::move(run));
      filled.push_back(series.filled);
    }
  }
  const std::deque<History::Sample>& samples = history_.samples();
  time_axis_->setRange(-span_for(samples.empty() ? 0 : samples.back().seconds - samples.front().seconds), 0);
  time_axis_->setTickCount(width() > 260 ? 4 : 3);
  const double unit = scale_to(most);
  value_axis_->setLabelsVisible(!runs.empty());
  value_axis_->setGridLineVisible(!runs.empty());
  make_series(filled);
  const QList<QAbstractSeries*> drawn = chart()->series();
  for (qsizetype index = 0; index < drawn.size(); ++index) {
    auto& [ink, points] = runs[index];
    for (QPointF& point : points) point.ry() /= unit;
    if (auto* area = qobject_cast<QAreaSeries*>(drawn[index])) {
      area->setBrush(ink);
      area->upperSeries()->replace(points);
    } else if (auto* line = qobject_cast<QLineSeries*>(drawn[index])) {
      line->setPen(QPen(ink, 1.6, Qt::SolidLine, Qt::RoundCap, Qt::BevelJoin));
      line->replace(points);
    }
  }
}

double TimeChart::scale_to(double most) {
  if (unit_ == Unit::Percent) {
    value_axis_->setRange(0, 100);
    value_axis_->setLabelFormat("%.0f%");
    return 1;
  }
  const bool gibibytes = most > 0x1p31;
  const double unit = unit_ == Unit::Count ? 1 : gibibytes ? 0x1p30 : 0x1p20;
  const double half = std::max(most / unit * 1.04 / 2, 1.0);
  double step = std::pow(10, std::floor(std::log10(half)));
  if (step >= 10 && half < 3 * step) step /= 2;
  value_axis_->setRange(0, 2 * step * std::ceil(half / step));
  value_axis_->setLabelFormat(unit_ == Unit::Count ? "%.0f" : gibibytes ? "%.0f GiB" : "%.0f MiB");
  return unit;
}

void TimeChart::make_series(const std::vector<bool>& filled) {
  if (std::exchange(filled_, filled) == filled) return;
  chart()->removeAllSeries();
  for (const bool is_area : filled) {
    QAbstractSeries* series = nullptr;
    if (is_area) {
      auto* area = new QAreaSeries;
      area->setUpperSeries(new QLineSeries(area));
      area->setPen(Qt::NoPen);
      series = area;
    } else {
      series = new QLineSeries;
    }
    chart()->addSeries(series);
    series->attachAxis(time_axis_);
    series->attachAxis(value_axis_);
  }
}

void TimeChart::style_axes() {
  for (QValueAxis* axis : {time_axis_, value_axis_}) {
    axis->setLineVisible(false);
    axis->setTruncateLabels(false);
    axis->setLabelsFont(small_font());
    axis->setLabelsColor(color(Tone::Muted));
    axis->setGridLineColor(border_color());
  }
}

void TimeChart::drawForeground(QPainter* painter, const QRectF& /*exposed*/) {
  if (!filled_.empty()) return;
  painter->setFont(small_font());
  painter->setPen(color(Tone::Muted));
  painter->drawText(chart()->plotArea(), Qt::AlignCenter, "Not measured");
}

void TimeChart::showEvent(QShowEvent* event) {
  QChartView::showEvent(event);
  refresh();
}

void TimeChart::changeEvent(QEvent* event) {
  QChartView::changeEvent(event);
  if (event->type() != QEvent::StyleChange) return;
  style_axes();
  refresh();
}

}  // namespace lockstep::ui
