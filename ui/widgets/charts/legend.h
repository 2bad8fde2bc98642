#pragma once

#include <QWidget>
#include <functional>
#include <optional>
#include <vector>

#include "ui/state/status.h"

namespace lockstep::ui {

class RankModel;

struct LegendKey {
  QString name;
  QColor color;
  QSizeF swatch{9, 9};
  std::optional<Icon> icon;  ///< In place of the swatch.
};

/// Names colours, on as many lines as it takes. The keys are asked for when they are painted, so they follow the theme.
class Legend : public QWidget {
 public:
  explicit Legend(std::function<std::vector<LegendKey>()> keys);

  /// Call when there may be other keys.
  void refresh();

  int heightForWidth(int width) const override;
  QSize sizeHint() const override;

 protected:
  void paintEvent(QPaintEvent* event) override;

 private:
  /// Returns the height.
  int lay_out(int width, QPainter* painter) const;

  std::function<std::vector<LegendKey>()> keys_;
  QString names_;
};

/// Of the memory bars.
Legend* make_memory_legend(const RankModel& ranks);

/// Of the plan's picture, with each part's total over all ranks.
Legend* make_plan_legend(const RankModel& ranks);

}  // namespace lockstep::ui
