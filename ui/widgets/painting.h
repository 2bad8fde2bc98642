#pragma once

#include <QRectF>

#include "ui/state/status.h"

class QColor;
class QFont;
class QIcon;
class QPainter;

// What the painted widgets share. Icons are drawn, so they are sharp at any scale and follow the theme.
namespace lockstep::ui {

inline constexpr int kIconSize = 16;

void paint_icon(QPainter& painter, const QRectF& square, Icon icon, const QColor& ink);

/// Takes the accent colour on a checked button.
QIcon make_icon(Icon icon, Tone tone = Tone::Muted);

void paint_rounded(QPainter& painter, const QRectF& area, double radius, const QColor& fill);

/// Paints one line at the left or right end of `area`, elided to fit, and returns what is left of the area.
QRectF paint_text(QPainter& painter, QRectF area, const QString& text, const QFont& font, const QColor& ink,
                  Qt::Alignment side = Qt::AlignLeft);

/// The same with every digit as wide as a zero, so that figures stand still as they change.
QRectF paint_figures(QPainter& painter, QRectF area, const QString& text, const QFont& font, const QColor& ink,
                     Qt::Alignment side = Qt::AlignLeft);

/// The icon and word, in the same way.
QRectF paint_status(QPainter& painter, QRectF area, const Status& status);
double status_width(const Status& status);

/// A rank's colour key and name, in the same way.
QRectF paint_rank_name(QPainter& painter, const QRectF& area, int rank, const QFont& font);

/// Takes `width` off the left of `area`.
QRectF take_left(QRectF& area, double width);

/// A horizontal band of `height` through the middle of `area`.
QRectF band(const QRectF& area, double height);

}  // namespace lockstep::ui
