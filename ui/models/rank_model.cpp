#include "ui/models/rank_model.h"

#include "engine/base/units.h"
#include "ui/models/text.h"
#include "ui/models/wording.h"

namespace lockstep::ui {
namespace {

std::optional<int64_t> used_bytes(const RankState& rank) {
  if (!rank.status || !rank.status->memory) return std::nullopt;
  const DeviceUsage& usage = *rank.status->memory;
  if (rank.plan.device.kind == DeviceKind::Cuda) return usage.used_bytes;
  return rank.status->process == ProcessState::Exited ? std::nullopt : usage.process_bytes;
}

RankRow make_row(const JobState& job, const JobPlan& plan, const RankState& rank) {
  RankRow row{.plan = rank.plan, .status = rank_status(job, rank), .layers = plan.stages.at(rank.plan.stage).layers};
  row.current = job.active() && rank.status && !job.stale(rank);
  row.pass_length = plan.layers() + 2;
  row.own_pass = {row.layers.begin == 0 ? 0 : row.layers.begin + 1,
                  row.layers.end == plan.layers() ? row.pass_length : row.layers.end + 1};
  row.position = row.status.detail.isEmpty() ? "No step yet" : row.status.detail;
  if (const Record* record = position(rank)) {
    row.pass_position = pass_position(plan, record->site);
    row.position = position_text(*record);
    row.collective = collective_text(*record);
  }
  if (row.current) row.used_bytes = used_bytes(rank);
  return row;
}

QString memory_breakdown(const RankRow& rank) {
  QString text;
  for (const MemoryPart& part : kMemoryParts) {
    text += phrase("{}: {}\n", part.name, format_bytes(rank.plan.memory.*part.bytes));
  }
  return text + phrase("Available: {}\n{}: {}", format_bytes(rank.plan.memory.capacity_bytes),
                       rank.plan.device.kind == DeviceKind::Cuda ? "In use on the GPU" : "In use by the process",
                       rank.used_bytes ? format_bytes(*rank.used_bytes) : "unknown");
}

}  // namespace

RankModel::RankModel()
    : TableModel({"Rank", "Host and device", "Layers", "State", "Memory needed", "In use", "Lane"}) {}

void RankModel::show(const JobState& job) {
  std::vector<RankRow> ranks;
  if (job.plan) {
    for (const RankState& rank : job.ranks) ranks.push_back(make_row(job, *job.plan, rank));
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
    case LayersColumn:
      if (rank.layers.size() == 1) return QString::number(rank.layers.begin);
      return phrase("{}–{}", rank.layers.begin, rank.layers.end - 1);
    case StatusColumn:
      return rank.status.word;
    case PlanColumn:
      return phrase("{} of {}", format_bytes(memory.total_bytes()), format_bytes(memory.capacity_bytes));
    case UsageColumn:
      return rank.used_bytes ? to_qt(format_bytes(*rank.used_bytes)) : "unknown";
    default:
      return QStringList{text(rank, RankColumn), text(rank, PlaceColumn), rank.status.word, rank.position,
                         rank.collective}
          .join("\n")
          .trimmed();
  }
}

QVariant RankModel::extra(const RankRow& rank, int column, int role) const {
  const bool memory = column == PlanColumn || column == UsageColumn;
  if (memory && role == Qt::AccessibleTextRole) return text(rank, RankColumn) + "\n" + memory_breakdown(rank);
  if (role != Qt::ToolTipRole) return {};
  if (column == PlaceColumn) return plain_tip(text(rank, column) + "\n" + to_qt(rank.plan.device.name));
  return plain_tip(memory ? memory_breakdown(rank) : text(rank, column));
}

}  // namespace lockstep::ui
