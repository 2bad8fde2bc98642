#include "ui/widgets/charts/timeline_view.h"

#include <QPainter>
#include <QScrollBar>
#include <QToolTip>
#include <QWheelEvent>
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ui/item_models/rank_model.h"
#include "ui/state/selection.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"
#include "ui/widgets/painted_cell.h"
#include "ui/widgets/painting.h"

namespace lockstep::ui {
namespace {

constexpr int kAxisHeight = 24;
constexpr double kPinWidth = 26;
constexpr size_t kSpansInView = 24;
constexpr double kShortestSeconds = 1e-6;
constexpr double kLongestSeconds = 600;

/// 1, 2 or 5 times a power of ten.
double round_step(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1.0, 2.0, 5.0}) {
    if (power * factor >= least) return power * factor;
  }
  return power * 10;
}

}  // namespace

QColor activity_color(Activity activity) {
  if (activity == Activity::Computing) return tint(Tone::Good, 0.42F);
  return activity == Activity::Waiting ? waiting_color() : color(Tone::Accent);
}

QString duration_text(double seconds) {
  if (seconds >= 0.9995) return phrase("{:.4g} s", std::round(seconds * 100) / 100);
  return seconds >= 0.9995e-3 ? phrase("{:.3g} ms", seconds * 1e3)
                              : phrase("{:.3g} µs", std::round(seconds * 1e7) / 10);
}

TimelineView::TimelineView(const Timeline& live, const RankModel& ranks, Selection& selection,
                           std::function<void()> on_pause)
    : live_(live), ranks_(ranks), selection_(selection), on_pause_(std::move(on_pause)) {
  setAccessibleName("Timeline");
  setAccessibleDescription("W and S zoom, A and D pan, F fits, P pins. The table beneath lists the selected lane.");
  setProperty("look", "flat");
  setFocusPolicy(Qt::StrongFocus);
  setMinimumHeight(kAxisHeight + (2 * lane_height()));
  connect(&selection, &Selection::changed, this, [this] { reveal(selection_.rank().value_or(-1)); });
}

int TimelineView::lane_height() const { return (fontMetrics().height() * 2) + 2; }

QRectF TimelineView::track_of(const QRectF& lane) const {
  return lane.adjusted(kPinWidth + text_width("Rank 888  a-long-host · GPU 0"), 5, -4, -5);
}

void TimelineView::refresh() {
  std::erase_if(pinned_, [this](int rank) { return rank >= shown().lanes(); });
  const int room = viewport()->height() - kAxisHeight;
  verticalScrollBar()->setRange(0, std::max(0, (shown().lanes() * lane_height()) - room));
  verticalScrollBar()->setPageStep(room);
  verticalScrollBar()->setSingleStep(lane_height());
  if (!paused_) {
    const double seconds = visible_seconds();
    show_latest(std::nullopt);
    if (zoomed_) from_ = to_ - seconds;
  }
  viewport()->update();
}

void TimelineView::show_latest(std::optional<int> rank) {
  double from = std::numeric_limits<double>::max();
  double to = -from;
  for (const PlacedLane& lane : rank ? std::vector<PlacedLane>{{*rank}} : placed_lanes()) {
    const std::vector<Span> spans = shown().last_spans(lane.rank, kSpansInView);
    if (spans.empty()) continue;
    from = std::min(from, spans.front().begin);
    to = std::max(to, spans.back().end);
  }
  if (from > to) return;
  to_ = to;
  from_ = to - std::clamp(to - from, kShortestSeconds, kLongestSeconds);
}

void TimelineView::set_paused(bool paused) {
  if (paused == paused_.has_value()) return;
  paused_ = paused ? std::optional(live_) : std::nullopt;
  chosen_.reset();
  refresh();
  on_pause_();
}

void TimelineView::zoom(double factor, double anchor) {
  if (!paused_) anchor = 1;
  const double seconds = std::clamp(visible_seconds() * factor, kShortestSeconds, kLongestSeconds);
  from_ += (visible_seconds() - seconds) * anchor;
  to_ = from_ + seconds;
  zoomed_ = true;
  viewport()->update();
}

void TimelineView::pan(double share) {
  set_paused(true);
  const double seconds = visible_seconds() * share;
  from_ += seconds;
  to_ += seconds;
  viewport()->update();
}

void TimelineView::fit() {
  zoomed_ = false;
  if (chosen_) {
    const double margin = std::max(chosen_->end - chosen_->begin, kShortestSeconds) / 2;
    from_ = chosen_->begin - margin;
    to_ = chosen_->end + margin;
  } else {
    show_latest(paused_ && selection_.rank() < shown().lanes() ? selection_.rank() : std::nullopt);
  }
  viewport()->update();
}

void TimelineView::choose(const Span& span) {
  set_paused(true);
  chosen_ = span;
  viewport()->update();
}

void TimelineView::toggle_pin() {
  const std::optional<int> rank = selection_.rank();
  if (rank && pinned_.erase(*rank) == 0) pinned_.insert(*rank);
  refresh();
}

std::vector<int> TimelineView::lane_order() const {
  std::vector<int> order(pinned_.begin(), pinned_.end());
  for (int rank = 0; rank < shown().lanes(); ++rank) {
    if (!pinned_.contains(rank)) order.push_back(rank);
  }
  return order;
}

std::vector<TimelineView::PlacedLane> TimelineView::placed_lanes() const {
  const std::vector<int> order = lane_order();
  const int height = lane_height();
  std::vector<PlacedLane> lanes;
  for (int row = static_cast<int>(order.size()) - 1; row >= 0; --row) {
    const int top = kAxisHeight + (row * height) - (pinned_.contains(order[row]) ? 0 : verticalScrollBar()->value());
    if (top + height <= kAxisHeight || top >= viewport()->height() || order[row] >= shown().lanes()) continue;
    lanes.push_back({order[row], QRectF(0, top, viewport()->width(), height)});
  }
  return lanes;
}

std::optional<TimelineView::PlacedLane> TimelineView::lane_at(QPointF point) const {
  std::optional<PlacedLane> found;
  for (const PlacedLane& lane : placed_lanes()) {
    if (lane.area.contains(point) && point.y() > kAxisHeight) found = lane;
  }
  return found;
}

std::optional<Span> TimelineView::span_at(QPointF point) const {
  const std::optional<PlacedLane> lane = lane_at(point);
  const QRectF track = track_of(viewport()->rect());
  if (!lane || point.x() < track.left()) return std::nullopt;
  const double time = from_ + (visible_seconds() * (point.x() - track.left()) / track.width());
  const std::vector<Span> spans = shown().spans(lane->rank, time, time);
  return spans.empty() ? std::nullopt : std::optional(spans.front());
}

void TimelineView::reveal(int rank) {
  const std::vector<int> order = lane_order();
  const auto row = static_cast<int>(std::ranges::find(order, rank) - order.begin());
  if (const int below_pins = row - static_cast<int>(pinned_.size()); row < std::ssize(order) && below_pins >= 0) {
    const int least = kAxisHeight + ((row + 1) * lane_height()) - viewport()->height();
    verticalScrollBar()->setValue(std::min(std::max(verticalScrollBar()->value(), least), below_pins * lane_height()));
  }
  viewport()->update();
}

void TimelineView::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(viewport());
  paint_axis(painter);
  painter.setClipRect(viewport()->rect().adjusted(0, kAxisHeight, 0, 0));
  for (const PlacedLane& lane : placed_lanes()) paint_lane(painter, lane);
}

/// Times count back from the right edge.
void TimelineView::paint_axis(QPainter& painter) const {
  const QRectF track = track_of(QRectF(0, 0, viewport()->width(), kAxisHeight));
  if (track.width() < 1) return;
  const double step = round_step(visible_seconds() * 110 / track.width());
  for (int tick = 0; tick * step < visible_seconds(); ++tick) {
    const double x = std::round(track.right() - (tick * step / visible_seconds() * track.width()));
    painter.fillRect(QRectF(x - 1, 6, 1, kAxisHeight - 6), border_color());
    paint_text(painter, {x - 104, 0, 100, kAxisHeight}, tick == 0 ? "0" : "−" + duration_text(tick * step),
               small_font(), color(Tone::Muted), Qt::AlignRight);
  }
  painter.fillRect(QRectF(0, kAxisHeight - 1, viewport()->width(), 1),
                   hasFocus() ? color(Tone::Accent) : border_color());
}

void TimelineView::paint_lane(QPainter& painter, const PlacedLane& lane) const {
  const bool pinned = pinned_.contains(lane.rank);
  painter.fillRect(lane.area, selection_.rank() == lane.rank ? tint(Tone::Accent) : surface_color());
  const QRectF track = track_of(lane.area);
  QRectF label(lane.area.topLeft(), QPointF(track.left() - kCellPadding, lane.area.bottom()));
  paint_icon(painter, band(take_left(label, kPinWidth).adjusted(5, 0, -7, 0), 14), Icon::Pin,
             pinned ? color(Tone::Accent) : tint(Tone::Muted, 0.45F));
  label = paint_rank_name(painter, label, lane.rank, font());
  paint_text(painter, label, ranks_.index(lane.rank, RankModel::PlaceColumn).data().toString(), small_font(),
             color(Tone::Muted));
  painter.setRenderHint(QPainter::Antialiasing, false);
  painter.fillRect(band(track, 1), border_color());
  const bool suspect = !paused_ && lane.rank < ranks_.rowCount() && ranks_.rows()[lane.rank].status.tone == Tone::Bad;
  if (track.width() >= 1) paint_spans(painter, track, shown().spans(lane.rank, from_, to_), suspect);
}

/// A pixel takes the colour of what filled most of its time, so the cost does not grow as the view zooms out.
void TimelineView::paint_spans(QPainter& painter, const QRectF& track, const std::vector<Span>& spans,
                               bool suspect) const {
  const int width = static_cast<int>(track.width());
  const auto to_x = [&](double time) { return std::clamp((time - from_) / visible_seconds(), 0.0, 1.0) * width; };
  std::vector<std::array<double, 3>> pixels(width + 1);
  for (const Span& span : spans) {
    const std::array<double, 4> edges{to_x(span.begin), to_x(span.entered), to_x(span.joined), to_x(span.end)};
    for (int activity = 0; activity < 3; ++activity) {
      for (int x = static_cast<int>(edges[activity]); x < edges[activity + 1]; ++x) {
        pixels[x][activity] += std::min<double>(x + 1, edges[activity + 1]) - std::max<double>(x, edges[activity]);
      }
    }
  }
  const auto dominant = [&](int x) {
    const auto* most = std::ranges::max_element(pixels[x]);
    return *most > 0 ? most - pixels[x].data() : -1;
  };
  for (int begin = 0, end = 0; begin < width; begin = end) {
    const auto activity = dominant(begin);
    while (end < width && dominant(end) == activity) ++end;
    if (activity < 0) continue;
    const QRectF run(track.left() + begin, track.top(), end - begin, track.height());
    const auto kind = static_cast<Activity>(activity);
    painter.fillRect(kind == Activity::Waiting ? band(run, 8) : run, activity_color(kind));
  }
  for (const Span& span : spans) {
    const QRectF work(track.left() + to_x(span.begin), track.top(), to_x(span.entered) - to_x(span.begin),
                      track.height());
    const bool stuck = suspect && span.record.entered_ns == 0;
    if (stuck) painter.fillRect(work, tint(Tone::Bad, 0.35F));
    if (work.width() > 70) {
      paint_text(painter, work.adjusted(5, 0, -3, 0),
                 (stuck ? "Stuck before " : "") + to_qt(describe(span.record.site)), small_font(), color(Tone::Text));
    }
    if (!chosen_ || chosen_->record.collective != span.record.collective) continue;
    painter.setPen(QPen(color(Tone::Text), 2));
    painter.drawRect(QRectF(work.topLeft(), QPointF(track.left() + to_x(span.end), track.bottom())));
  }
}

void TimelineView::resizeEvent(QResizeEvent* /*event*/) { refresh(); }

void TimelineView::wheelEvent(QWheelEvent* event) {
  const QRectF track = track_of(viewport()->rect());
  const QPoint turn = event->angleDelta();
  if (event->modifiers().testFlag(Qt::ControlModifier)) {
    zoom(std::pow(1.002, -turn.y()), std::clamp((event->position().x() - track.left()) / track.width(), 0.0, 1.0));
  } else if (std::abs(turn.x()) > std::abs(turn.y())) {
    pan(-turn.x() / 1200.0);
  } else {
    QAbstractScrollArea::wheelEvent(event);
  }
}

void TimelineView::keyPressEvent(QKeyEvent* event) {
  const std::vector<int> order = lane_order();
  const int step = event->key() == Qt::Key_Down ? 1 : event->key() == Qt::Key_Up ? -1 : 0;
  if (step == 0 || order.empty()) return QAbstractScrollArea::keyPressEvent(event);
  const auto current = std::ranges::find(order, selection_.rank().value_or(-1));
  const auto row = current == order.end() ? 0 : current - order.begin() + step;
  selection_.select(order[std::clamp<ptrdiff_t>(row, 0, std::ssize(order) - 1)]);
}

void TimelineView::mousePressEvent(QMouseEvent* event) {
  drag_x_ = event->position().x();
  const std::optional<PlacedLane> lane = lane_at(event->position());
  chosen_.reset();
  if (const std::optional<Span> span = span_at(event->position())) choose(*span);
  if (lane) selection_.select(lane->rank);
  if (lane && drag_x_ < kPinWidth) toggle_pin();
  viewport()->update();
}

void TimelineView::mouseMoveEvent(QMouseEvent* event) {
  const double x = event->position().x();
  if (event->buttons().testFlag(Qt::LeftButton))
    pan((std::exchange(drag_x_, x) - x) / track_of(viewport()->rect()).width());
}

bool TimelineView::viewportEvent(QEvent* event) {
  if (event->type() != QEvent::ToolTip) return QAbstractScrollArea::viewportEvent(event);
  const auto* help = static_cast<QHelpEvent*>(event);
  QString tip = help->pos().x() < kPinWidth ? "Pin this lane to the top" : "";
  if (const std::optional<Span> span = span_at(help->pos())) {
    tip = position_text(span->record) + "\nComputed " + duration_text(span->entered - span->begin) + ", waited " +
          duration_text(span->joined - span->entered) + ", communicated " + duration_text(span->end - span->joined);
  }
  QToolTip::showText(help->globalPos(), plain_tip(tip), this);
  return true;
}

}  // namespace lockstep::ui
