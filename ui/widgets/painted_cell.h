#pragma once

#include <QApplication>
#include <QPainter>
#include <QStyledItemDelegate>
#include <QTableView>
#include <functional>
#include <utility>

#include "ui/widgets/theme.h"

namespace lockstep::ui {

/// At each end of a cell, as the style sheet gives a cell of plain text.
inline constexpr double kCellPadding = 8;

using CellPainter = std::function<void(QPainter&, const QRectF& cell, const QModelIndex&)>;

class PaintedCell : public QStyledItemDelegate {
 public:
  PaintedCell(QObject* parent, CellPainter paint) : QStyledItemDelegate(parent), paint_(std::move(paint)) {}

  void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
    painter->save();
    if (option.state.testFlag(QStyle::State_Selected)) painter->fillRect(option.rect, tint(Tone::Accent));
    if (option.state.testFlag(QStyle::State_HasFocus) && option.state.testFlag(QStyle::State_KeyboardFocusChange)) {
      painter->fillRect(option.rect.adjusted(0, option.rect.height() - 2, 0, 0), color(Tone::Accent));
    }
    paint_(*painter, QRectF(option.rect).adjusted(kCellPadding, 0, -kCellPadding, 0), index);
    painter->restore();
  }

 private:
  CellPainter paint_;
};

inline void paint_column(QTableView* table, int column, CellPainter paint) {
  table->setItemDelegateForColumn(column, new PaintedCell(table, std::move(paint)));
}

/// Column widths come from a sample of their text, so that they hold at any text size.
inline int text_width(const char* sample) { return QFontMetrics(QApplication::font()).horizontalAdvance(sample); }

}  // namespace lockstep::ui
