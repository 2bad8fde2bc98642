#include "ui/widgets/painting.h"

#include <QFontMetricsF>
#include <QGlyphRun>
#include <QIconEngine>
#include <QPainter>
#include <QPainterPath>
#include <QRawFont>
#include <algorithm>
#include <cmath>

#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

constexpr double kTextGap = 8;
constexpr double kIconGap = 6;

using Stroke = QList<QPointF>;

Stroke dot(double x, double y) { return {{x, y}, {x, y + 0.1}}; }

Stroke circle(QPointF centre, double radius) {
  constexpr int kSides = 36;
  Stroke points;
  for (int side = 0; side <= kSides; ++side) {
    points.push_back(centre + QLineF::fromPolar(radius, 360.0 * side / kSides).p2());
  }
  return points;
}

/// On a grid of 16 by 16.
QList<Stroke> strokes(Icon icon) {
  switch (icon) {
    case Icon::Check:
      return {{{5.2, 8.3}, {7.2, 10.2}, {10.8, 6}}};
    case Icon::Compute:
      return {{{9, 1.5}, {3, 9.2}, {7.6, 9.2}, {7, 14.5}, {13, 6.8}, {8.4, 6.8}, {9, 1.5}}};
    case Icon::Exchange:
      return {{{2.5, 5}, {13.5, 5}, {10.5, 2}}, {{13.5, 11}, {2.5, 11}, {5.5, 14}}};
    case Icon::Clock:
      return {{{8, 4.6}, {8, 8.2}, {10.4, 9.6}}};
    case Icon::Alert:
      return {{{8, 1.8}, {14.8, 13.8}, {1.2, 13.8}, {8, 1.8}}, {{8, 6.4}, {8, 9.2}}, dot(8, 11.5)};
    case Icon::Cross:
      return {{{5.8, 5.8}, {10.2, 10.2}}, {{10.2, 5.8}, {5.8, 10.2}}};
    case Icon::Info:
      return {{{8, 7.6}, {8, 11}}, dot(8, 5)};
    case Icon::Unknown:
      return {{{6.2, 6}, {7, 4.9}, {9, 4.9}, {9.8, 6.3}, {8, 8.1}, {8, 8.8}}, dot(8, 11.1)};
    case Icon::Stop:
      return {{{6.2, 6.2}, {9.8, 6.2}, {9.8, 9.8}, {6.2, 9.8}, {6.2, 6.2}}, {{7.4, 7}, {7.4, 9}, {8.6, 9}, {8.6, 7}}};
    case Icon::Play:
      return {{{4, 2.2}, {13.5, 8}, {4, 13.8}, {4, 2.2}}};
    case Icon::Hosts:
      return {{{2, 2}, {14, 2}, {14, 6.8}, {2, 6.8}, {2, 2}},
              {{2, 9.2}, {14, 9.2}, {14, 14}, {2, 14}, {2, 9.2}},
              dot(4.6, 4.35),
              dot(4.6, 11.55)};
    case Icon::Chat:
      return {{{2, 2.5}, {14, 2.5}, {14, 11}, {7.5, 11}, {4.5, 14}, {4.5, 11}, {2, 11}, {2, 2.5}}};
    case Icon::Chart:
      return {{{2, 2}, {2, 14}, {14, 14}}, {{4.8, 10.5}, {7.5, 6.5}, {10, 9}, {14, 3.5}}};
    case Icon::Search:
      return {circle({7, 7}, 5), {{10.8, 10.8}, {14.2, 14.2}}};
    case Icon::Plug:
      return {{{3.5, 5}, {12.5, 5}, {12.5, 8}, {10, 11}, {6, 11}, {3.5, 8}, {3.5, 5}},
              {{6, 1.5}, {6, 5}},
              {{10, 1.5}, {10, 5}},
              {{8, 11}, {8, 14.5}}};
    case Icon::Pin:
      return {{{5, 2}, {11, 2}}, {{6, 2}, {6, 7}, {3.5, 10}, {12.5, 10}, {10, 7}, {10, 2}}, {{8, 10}, {8, 14.5}}};
    case Icon::Laptop:
      return {{{3, 3}, {13, 3}, {13, 10.5}, {3, 10.5}, {3, 3}}, {{1.2, 13}, {14.8, 13}}};
    case Icon::Folder:
      return {{{1.8, 3}, {6.2, 3}, {7.8, 5}, {14.2, 5}, {14.2, 13}, {1.8, 13}, {1.8, 3}}};
    case Icon::Plus:
      return {{{8, 2.5}, {8, 13.5}}, {{2.5, 8}, {13.5, 8}}};
    case Icon::Busy:
      return {dot(5, 8), dot(8, 8), dot(11, 8)};
    case Icon::Ring:
      break;
  }
  return {};
}

bool ringed(Icon icon) {
  return QList{Icon::Ring, Icon::Busy, Icon::Check, Icon::Clock, Icon::Cross, Icon::Info, Icon::Unknown, Icon::Stop}
      .contains(icon);
}

class DrawnIcon : public QIconEngine {
 public:
  DrawnIcon(Icon icon, Tone tone) : icon_(icon), tone_(tone) {}

  QIconEngine* clone() const override { return new DrawnIcon(icon_, tone_); }

  void paint(QPainter* painter, const QRect& area, QIcon::Mode /*mode*/, QIcon::State state) override {
    paint_icon(*painter, area, icon_, color(state == QIcon::On ? Tone::Accent : tone_));
  }

  QPixmap pixmap(const QSize& size, QIcon::Mode mode, QIcon::State state) override {
    QPixmap picture(size);
    picture.fill(Qt::transparent);
    QPainter painter(&picture);
    paint(&painter, picture.rect(), mode, state);
    return picture;
  }

 private:
  Icon icon_;
  Tone tone_;
};

}  // namespace

void paint_icon(QPainter& painter, const QRectF& square, Icon icon, const QColor& ink) {
  QPainterPath path;
  if (ringed(icon)) path.addEllipse(QPointF(8, 8), 6.6, 6.6);
  for (const Stroke& stroke : strokes(icon)) path.addPolygon(stroke);
  painter.save();
  painter.setRenderHint(QPainter::Antialiasing);
  painter.translate(square.topLeft());
  painter.scale(square.width() / kIconSize, square.height() / kIconSize);
  painter.strokePath(path, QPen(ink, 1.4, Qt::SolidLine, Qt::RoundCap, Qt::RoundJoin));
  painter.restore();
}

QIcon make_icon(Icon icon, Tone tone) { return QIcon(new DrawnIcon(icon, tone)); }

void paint_rounded(QPainter& painter, const QRectF& area, double radius, const QColor& fill) {
  QPainterPath path;
  path.addRoundedRect(area, radius, radius);
  painter.setRenderHint(QPainter::Antialiasing);
  painter.fillPath(path, fill);
}

QRectF paint_text(QPainter& painter, QRectF area, const QString& text, const QFont& font, const QColor& ink,
                  Qt::Alignment side) {
  const QFontMetricsF metrics(font);
  const QString shown = metrics.elidedText(text, Qt::ElideRight, area.width());
  painter.setFont(font);
  painter.setPen(ink);
  painter.drawText(area, static_cast<int>(side | Qt::AlignVCenter) | Qt::TextSingleLine, shown);
  const double taken = metrics.horizontalAdvance(shown) + kTextGap;
  return side == Qt::AlignLeft ? area.adjusted(taken, 0, 0, 0) : area.adjusted(0, 0, -taken, 0);
}

// Qt 6.4 cannot ask a font for its tabular digits.
QRectF paint_figures(QPainter& painter, QRectF area, const QString& text, const QFont& font, const QColor& ink,
                     Qt::Alignment side) {
  const QRawFont raw = QRawFont::fromFont(font);
  const QList<quint32> glyphs = raw.glyphIndexesForString(text);
  const QList<QPointF> advances = raw.advancesForGlyphIndexes(glyphs);
  const double zero = raw.advancesForGlyphIndexes(raw.glyphIndexesForString("0")).value(0).x();
  if (glyphs.size() != text.size() || glyphs.contains(0U)) return paint_text(painter, area, text, font, ink, side);
  QList<QPointF> positions;
  double width = 0;
  for (qsizetype at = 0; at < text.size(); ++at) {
    const double room = text[at].isDigit() ? zero : advances[at].x();
    positions.emplace_back(width + ((room - advances[at].x()) / 2), 0);
    width += room;
  }
  if (width > area.width()) return paint_text(painter, area, text, font, ink, side);
  QGlyphRun run;
  run.setRawFont(raw);
  run.setGlyphIndexes(glyphs);
  run.setPositions(positions);
  const QFontMetricsF metrics(font);
  const bool left = side == Qt::AlignLeft;
  painter.setPen(ink);
  painter.drawGlyphRun(
      {left ? area.left() : area.right() - width, area.center().y() - (metrics.height() / 2) + metrics.ascent()}, run);
  return left ? area.adjusted(width + kTextGap, 0, 0, 0) : area.adjusted(0, 0, -width - kTextGap, 0);
}

QRectF paint_status(QPainter& painter, QRectF area, const Status& status) {
  QRectF square = band(area, kIconSize);
  square.setWidth(kIconSize);
  paint_icon(painter, square, status.icon, color(status.tone));
  return paint_text(painter, area.adjusted(kIconSize + kIconGap, 0, 0, 0), status.word, strong_font(),
                    color(status.tone));
}

double status_width(const Status& status) {
  return kIconSize + kIconGap + QFontMetricsF(strong_font()).horizontalAdvance(status.word) + 2;
}

QRectF paint_rank_name(QPainter& painter, const QRectF& area, int rank, const QFont& font) {
  constexpr double kKey = 8;
  QRectF key = band(area, kKey);
  key.setWidth(kKey);
  paint_rounded(painter, key, kKey / 2, rank_color(rank));
  return paint_text(painter, area.adjusted(kKey + kIconGap, 0, 0, 0), "Rank " + QString::number(rank), font,
                    color(Tone::Text));
}

QRectF take_left(QRectF& area, double width) {
  const QRectF left(area.topLeft(), QSizeF(std::min(width, area.width()), area.height()));
  area.setLeft(left.right());
  return left;
}

QRectF band(const QRectF& area, double height) {
  return {area.left(), std::round(area.center().y() - (height / 2)), area.width(), height};
}

}  // namespace lockstep::ui
