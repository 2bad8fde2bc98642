#pragma once

#include <QWidget>
#include <optional>
#include <vector>

#include "engine/api/plan.h"

namespace lockstep::ui {

class RankModel;
class Selection;

/// A plan at a glance: a box for each stage, in it the hosts, and for each rank a stacked bar against its capacity.
class PlanPicture : public QWidget {
 public:
  /// `ranks` gives the tool tips, and is the picture's equivalent as a table.
  PlanPicture(const RankModel& ranks, Selection& selection);

  void set_plan(const std::optional<JobPlan>& plan);

 protected:
  void paintEvent(QPaintEvent* event) override;
  void mousePressEvent(QMouseEvent* event) override;
  bool event(QEvent* event) override;

 private:
  void paint_stage(QPainter& painter, const JobPlan& plan, int stage, const QRectF& box, double scale_bytes);
  void paint_rank(QPainter& painter, const RankPlan& rank, const QRectF& column, double scale_bytes);
  std::optional<int> rank_at(QPointF point) const;

  const RankModel& ranks_;
  Selection& selection_;
  std::optional<JobPlan> plan_;
  std::vector<QRectF> columns_;  ///< By rank, as last painted.
};

}  // namespace lockstep::ui
