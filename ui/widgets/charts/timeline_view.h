#pragma once

#include <QAbstractScrollArea>
#include <functional>
#include <optional>
#include <set>

#include "ui/state/job/timeline.h"

namespace lockstep::ui {

class RankModel;
class Selection;

enum class Activity : uint8_t { Computing, Waiting, Communicating };

QColor activity_color(Activity activity);

/// "1.25 ms".
QString duration_text(double seconds);

/// A lane for each rank on a shared time axis. It follows the latest collectives until it is paused or moved.
class TimelineView : public QAbstractScrollArea {
 public:
  /// `on_pause` is called when the view pauses or resumes.
  TimelineView(const Timeline& live, const RankModel& ranks, Selection& selection, std::function<void()> on_pause);

  /// Call when the timeline has grown.
  void refresh();
  const Timeline& shown() const { return paused_ ? *paused_ : live_; }

  bool paused() const { return paused_.has_value(); }
  void set_paused(bool paused);

  /// Above 1 shows more time.
  void zoom(double factor, double anchor = 0.5);

  /// By a share of the width.
  void pan(double share);

  /// To the chosen collective, or else to the selected rank's latest ones, or else to everyone's.
  void fit();
  void toggle_pin();

  /// Scrolls the lane into sight.
  void reveal(int rank);
  void choose(const Span& span);

  double visible_seconds() const { return to_ - from_; }

  /// From top to bottom.
  std::vector<int> lane_order() const;

 protected:
  void paintEvent(QPaintEvent* event) override;
  void resizeEvent(QResizeEvent* event) override;
  void wheelEvent(QWheelEvent* event) override;
  void keyPressEvent(QKeyEvent* event) override;
  void mousePressEvent(QMouseEvent* event) override;
  void mouseMoveEvent(QMouseEvent* event) override;
  bool viewportEvent(QEvent* event) override;

 private:
  struct PlacedLane {
    int rank = 0;
    QRectF area;
  };

  int lane_height() const;
  QRectF track_of(const QRectF& lane) const;

  /// Those in sight, the pinned ones last since they lie on top.
  std::vector<PlacedLane> placed_lanes() const;
  std::optional<PlacedLane> lane_at(QPointF point) const;
  std::optional<Span> span_at(QPointF point) const;
  void show_latest(std::optional<int> rank);

  void paint_axis(QPainter& painter) const;
  void paint_lane(QPainter& painter, const PlacedLane& lane) const;
  void paint_spans(QPainter& painter, const QRectF& track, const std::vector<Span>& spans, bool suspect) const;

  const Timeline& live_;
  const RankModel& ranks_;
  Selection& selection_;
  std::function<void()> on_pause_;
  std::optional<Timeline> paused_;
  std::set<int> pinned_;
  std::optional<Span> chosen_;
  double from_ = 0;
  double to_ = 1;
  bool zoomed_ = false;  ///< The user has chosen how much time to see.
  double drag_x_ = 0;
};

}  // namespace lockstep::ui
