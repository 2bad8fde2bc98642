#pragma once

#include <QChartView>

#include "ui/state/job/history.h"

class QValueAxis;

namespace lockstep::ui {

struct ChartSeries {
  QColor color;
  History::Measure measure;
  bool filled = false;  ///< Down to zero, over the filled ones before it.
};

/// Draws measures of a History. A line breaks wherever its measure was unknown. It costs nothing while it is hidden.
class TimeChart : public QChartView {
 public:
  enum class Unit : uint8_t { Bytes, Percent, Count };

  /// `series` is asked at every refresh.
  TimeChart(const QString& name, Unit unit, const History& history, std::function<std::vector<ChartSeries>()> series);

  void refresh();

  /// Charts that are in sight together take turns, since redrawing them all at once would be felt.
  void set_turn(int turn) { delay_milliseconds_ = 50 * (turn + 1); }

  QSize sizeHint() const override;

 protected:
  void showEvent(QShowEvent* event) override;
  void changeEvent(QEvent* event) override;
  void drawForeground(QPainter* painter, const QRectF& exposed) override;

 private:
  /// Returns what one unit of the axis is worth.
  double scale_to(double most);
  void make_series(const std::vector<bool>& filled);
  void style_axes();

  Unit unit_;
  const History& history_;
  std::function<std::vector<ChartSeries>()> series_;
  std::vector<bool> filled_;  ///< For each series in the chart.
  bool outdated_ = false;
  int delay_milliseconds_ = 50;
  QValueAxis* time_axis_;
  QValueAxis* value_axis_;
};

}  // namespace lockstep::ui
