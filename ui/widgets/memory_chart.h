#pragma once

#include <QChartView>

#include "ui/models/memory_history.h"

class QValueAxis;

namespace lockstep::ui {

/// Draws a MemoryHistory: a line for each rank, broken wherever its memory was unknown.
class MemoryChart : public QChartView {
 public:
  explicit MemoryChart(const MemoryHistory& history);

  /// Call when the history has changed. It costs nothing while the chart is hidden.
  void refresh();

  QSize sizeHint() const override;

 protected:
  void showEvent(QShowEvent* event) override;
  void changeEvent(QEvent* event) override;

 private:
  /// Returns the bytes in one unit of the axis.
  double scale_to(double most_bytes);
  void set_line_count(qsizetype count);

  const MemoryHistory& history_;
  QValueAxis* time_axis_;
  QValueAxis* memory_axis_;
};

}  // namespace lockstep::ui
