#include "ui/item_models/rank_model.h"

#include <algorithm>

#include "engine/base/units.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"

namespace lockstep::ui {
namespace {

RankRow make_row(const JobState& job, const JobPlan& plan, const RankState& rank) {
  RankRow row{.plan = rank.plan, .status = rank_status(job, rank), .layers = plan.stages.at(rank.plan.stage).layers};
  row.current = job.is_current(rank);
  row.pass_length = plan.layers() + 2;
  row.own_pass = {row.layers.begin == 0 ? 0 : row.layers.begin + 1,
                  row.layers.end == plan.layers() ? row.pass_length : row.layers.end + 1};
  row.peak_bytes = rank.peak_bytes;
  if (const Record* record = rank.position()) {
    row.pass_position = pass_position(plan, record->site);
    row.position = *record;
  }
  if (!row.current || !rank.status) return row;
  if (rank.status->recorder.phase >= RankPhase::Running) row.seconds_there = rank.status->unmoved_seconds;
  row.use = present_use(job, rank);
  row.used_bytes = rank.used_bytes();
  if (rank.status->memory) {
    row.busy_percent = rank.status->memory->busy_percent;
    row.condition = rank.status->memory->condition;
  }
  return row;
}

bool on_gpu(const RankRow& rank) { return rank.plan.device.kind == DeviceKind::Cuda; }

QString memory_breakdown(const RankRow& rank) {
  const MemoryUse use = rank.use.value_or(planned_use(rank.plan.memory));
  QStringList lines;
  for (int part = 0; part < kMemoryParts; ++part) {
    if (use[part] > 0) lines.push_back(phrase("{}: {}", kMemoryPartNames[part], format_bytes(use[part])));
  }
  if (rank.plan.offloaded_layers > 0) {
    lines.push_back(phrase("Offloaded: {}, in {} of host memory", counted(rank.plan.offloaded_layers, "layer"),
                           format_bytes(rank.plan.memory.host_bytes)));
  }
  lines.push_back(phrase("Available: {}\n{}: {}", format_bytes(rank.plan.memory.capacity_bytes),
                         on_gpu(rank) ? "In use on the GPU" : "RAM in use by the process",
                         rank.used_bytes ? format_bytes(*rank.used_bytes) : "unknown"));
  if (rank.peak_bytes > 0) lines.push_back(phrase("Peak: {}", format_bytes(rank.peak_bytes)));
  return lines.join('\n');
}

QString usage_text(const RankRow& rank) {
  if (!rank.used_bytes) return "unknown";
  if (!on_gpu(rank)) return to_qt(format_bytes(*rank.used_bytes));
  return phrase("{:.1f} / {:.1f} GiB", static_cast<double>(*rank.used_bytes) / 0x1p30,
                static_cast<double>(rank.plan.device.total_bytes) / 0x1p30);
}

}  // namespace

QString layers_text(Range layers) {
  return layers.size() == 1 ? phrase("layer {}", layers.begin) : phrase("layers {}–{}", layers.begin, layers.end - 1);
}

RankModel::RankModel()
    : TableModel({"Rank", "Host and device", "Stage", "State", "Position", "Collective", "Time there", "Busy",
                  "Memory needed", "Memory", "Lane"}) {}

void RankModel::show(const JobState& job) {
  std::vector<RankRow> ranks;
  scale_bytes_ = 1;
  quantisation_ = job.plan && job.plan->is_quantised() ? job.plan->weights_name() : "";
  if (job.plan) {
    ranks.reserve(job.ranks.size());
    for (const RankState& rank : job.ranks) {
      const RankRow& row = ranks.emplace_back(make_row(job, *job.plan, rank));
      scale_bytes_ = std::max(
          {scale_bytes_, row.plan.memory.total_bytes(), row.peak_bytes, on_gpu(row) ? row.plan.device.total_bytes : 0});
    }
  }
  set_rows(std::move(ranks));
}

QString RankModel::text(const RankRow& rank, int column) const {
  const MemoryPlan& memory = rank.plan.memory;
  switch (column) {
    case RankColumn:
      return phrase("Rank {}", rank.plan.rank);
    case PlaceColumn:
      return phrase("{} · {}", rank.plan.host, label(rank.plan.device));
    case StageColumn:
      return phrase("{} · ", rank.plan.stage) + layers_text(rank.layers);
    case StatusColumn:
      return rank.status.word;
    case PositionColumn:
      if (rank.position) return position_text(*rank.position);
      return rank.status.detail.isEmpty() ? "No step yet" : rank.status.detail;
    case CollectiveColumn:
      return rank.position ? collective_text(*rank.position) : QString();
    case TimeColumn:
      return rank.seconds_there ? phrase("{:.1f} s", *rank.seconds_there) : QString();
    case BusyColumn:
      return rank.busy_percent ? phrase("{}%", *rank.busy_percent) : "unknown";
    case PlanColumn:
      return phrase("{} of {}{}", format_bytes(memory.total_bytes()), format_bytes(memory.capacity_bytes),
                    memory.host_bytes > 0 ? " + " + format_bytes(memory.host_bytes) + " host" : "");
    case UsageColumn:
      return usage_text(rank);
    default:
      return QStringList{text(rank, RankColumn), text(rank, PlaceColumn), rank.status.word, text(rank, PositionColumn),
                         text(rank, CollectiveColumn)}
          .join("\n")
          .trimmed();
  }
}

QVariant RankModel::extra(const RankRow& rank, int column, int role) const {
  const bool memory = column == PlanColumn || column == UsageColumn;
  if (memory && role == Qt::AccessibleTextRole) return text(rank, RankColumn) + "\n" + memory_breakdown(rank);
  if (role != Qt::ToolTipRole) return {};
  if (column == PlaceColumn || column == BusyColumn) {
    return plain_tip((text(rank, PlaceColumn) + phrase("\n{}\n{}", rank.plan.device.name, rank.condition)).trimmed());
  }
  return plain_tip(memory ? memory_breakdown(rank) : text(rank, column));
}

}  // namespace lockstep::ui
