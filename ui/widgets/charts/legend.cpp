#include "ui/widgets/charts/legend.h"

#include <QPainter>
#include <cmath>
#include <utility>

#include "engine/base/units.h"
#include "ui/item_models/rank_model.h"
#include "ui/state/text.h"
#include "ui/widgets/painting.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

std::string part_name(const RankModel& ranks, int part) {
  if (part != Weights || ranks.quantisation().empty()) return kMemoryPartNames.at(part);
  return fmt::format("Weights ({})", ranks.quantisation());
}

/// Follows the ranks, and adds what they keep outside their devices.
Legend* make_rank_legend(const RankModel& ranks, std::function<std::vector<LegendKey>()> parts) {
  auto* legend = new Legend([&ranks, parts = std::move(parts)] {
    std::vector<LegendKey> keys = parts();
    int64_t offloaded = 0;
    for (const RankRow& rank : ranks.rows()) offloaded += rank.plan.memory.host_bytes;
    if (offloaded > 0)
      keys.push_back(
          {phrase("Offloaded to host memory {}", format_bytes(offloaded)), color(Tone::Muted), {}, Icon::Exchange});
    return keys;
  });
  QObject::connect(&ranks, &RankModel::rowsInserted, legend, &Legend::refresh);
  QObject::connect(&ranks, &RankModel::dataChanged, legend, &Legend::refresh);
  return legend;
}

}  // namespace

Legend::Legend(std::function<std::vector<LegendKey>()> keys) : keys_(std::move(keys)) {
  QSizePolicy policy(QSizePolicy::Expanding, QSizePolicy::Preferred);
  policy.setHeightForWidth(true);
  setSizePolicy(policy);
}

void Legend::refresh() {
  QString names;
  for (const LegendKey& key : keys_()) names += key.name + ". ";
  if (std::exchange(names_, names) == names) return;
  setAccessibleName(names);
  updateGeometry();
  update();
}

int Legend::heightForWidth(int width) const { return lay_out(width, nullptr); }

QSize Legend::sizeHint() const { return {200, fontMetrics().height() + 2}; }

void Legend::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(this);
  lay_out(width(), &painter);
}

int Legend::lay_out(int width, QPainter* painter) const {
  constexpr double kBetween = 12;
  const QFont font = small_font();
  const QFontMetricsF metrics(font);
  const int line_height = sizeHint().height();
  const double left = contentsMargins().left();
  QPointF at(left, 0);
  for (const LegendKey& key : keys_()) {
    const QSizeF swatch = key.icon ? QSizeF(13, 13) : key.swatch;
    const double needed = std::ceil(swatch.width() + 5 + metrics.horizontalAdvance(key.name)) + 1;
    if (at.x() > left && at.x() + needed > width) at = {left, at.y() + line_height};
    QRectF area(at, QSizeF(needed, line_height));
    at.rx() += needed + kBetween;
    if (painter == nullptr) continue;
    const QRectF square = band(take_left(area, swatch.width()), swatch.height());
    if (key.icon) {
      paint_icon(*painter, square, *key.icon, key.color);
    } else {
      paint_rounded(*painter, square, 2, key.color);
    }
    paint_text(*painter, area.adjusted(5, 0, 0, 0), key.name, font, color(Tone::Muted));
  }
  return static_cast<int>(at.y()) + line_height;
}

Legend* make_memory_legend(const RankModel& ranks) {
  return make_rank_legend(ranks, [&ranks] {
    const bool on_gpus = !ranks.rows().empty() && ranks.rows().front().plan.device.kind == DeviceKind::Cuda;
    std::vector<LegendKey> keys;
    for (int part = 0; part < (on_gpus ? kMemoryParts : OtherProcesses); ++part) {
      keys.push_back({to_qt(part_name(ranks, part)), memory_color(part)});
    }
    keys.push_back({"Peak", color(Tone::Text), {2, 12}});
    return keys;
  });
}

Legend* make_plan_legend(const RankModel& ranks) {
  return make_rank_legend(ranks, [&ranks] {
    std::vector<LegendKey> keys;
    for (const MemoryPart part : {Weights, KvReserved, Workspace, Overhead}) {
      int64_t bytes = 0;
      for (const RankRow& rank : ranks.rows()) bytes += planned_use(rank.plan.memory)[part];
      keys.push_back({phrase("{} {}", part == KvReserved ? "KV cache" : part_name(ranks, part), format_bytes(bytes)),
                      memory_color(part)});
    }
    return keys;
  });
}

}  // namespace lockstep::ui
