#include "ui/item_models/standing.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "engine/base/units.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"

namespace lockstep::ui {
namespace {

constexpr size_t kColumns = 10;
constexpr size_t kLeastColumnsOfStage = 2;

int progress_in(const Record& record) { return (record.entered_ns != 0 ? 1 : 0) + (record.left_ns != 0 ? 1 : 0); }

const Record* find_record(const RankState& rank, int64_t collective) {
  if (!rank.status) return nullptr;
  const RecorderSnapshot& recorder = rank.status->recorder;
  for (const std::optional<Record>* kept : {&recorder.fault, &recorder.nonfinite, &recorder.skipped}) {
    if (*kept && (*kept)->collective == collective) return &**kept;
  }
  const auto found = std::ranges::lower_bound(recorder.records, collective, {}, &Record::collective);
  return found != recorder.records.end() && found->collective == collective ? &*found : nullptr;
}

/// Each stage's latest. With a verdict, they end just after its collective, since ranks may have run on.
std::vector<Record> choose_columns(const JobState& job, const JobPlan& plan) {
  const std::optional<int64_t> focus = job.verdict ? job.verdict->collective : std::nullopt;
  const size_t of_stage = std::max(kLeastColumnsOfStage, kColumns / plan.stages.size());
  std::map<int64_t, Record> chosen;
  for (const StagePlan& stage : plan.stages) {
    std::map<int64_t, Record> latest;
    for (int rank = stage.ranks.begin; rank < stage.ranks.end; ++rank) {
      if (!job.ranks[rank].status) continue;
      const std::vector<Record>& records = job.ranks[rank].status->recorder.records;
      const bool holds_focus = focus && !records.empty() && records.front().collective <= *focus;
      size_t taken = 0;
      for (auto record = records.rbegin(); record != records.rend() && taken < of_stage; ++record) {
        if (holds_focus && record->collective > *focus + 1) continue;
        latest.emplace(record->collective, *record);
        ++taken;
      }
    }
    while (latest.size() > of_stage) latest.erase(latest.begin());
    chosen.merge(latest);
  }
  for (const RankState& rank : job.ranks) {
    if (const Record* record = focus ? find_record(rank, *focus) : nullptr) chosen.emplace(*focus, *record);
  }
  std::vector<Record> columns;
  for (const auto& [collective, record] : chosen) columns.push_back(record);
  return columns;
}

bool takes_part(const JobPlan& plan, const RankPlan& rank, Site site) {
  if (site.in_layer()) return plan.stages[rank.stage].layers.contains(site.index);
  if (site.kind == SiteKind::Embedding) return rank.stage == 0;
  if (site.kind == SiteKind::Logits) return rank.stage + 1 == std::ssize(plan.stages);
  return rank.stage == site.index || (rank.stage + 1 == site.index && rank.rank == plan.stages[rank.stage].ranks.begin);
}

Passage passage_of(const JobState& job, const JobPlan& plan, const RankState& rank, const Record& column) {
  if (!takes_part(plan, rank.plan, column.site)) return Passage::NotInvolved;
  const Record* record = find_record(rank, column.collective);
  const Record* position = rank.position();
  const bool entered = record != nullptr && record->entered_ns != 0;
  if (const std::optional<Verdict>& verdict = job.verdict;
      verdict && verdict->collective == column.collective && std::ranges::count(verdict->ranks, rank.plan.rank) > 0) {
    using enum VerdictMeaning::Contribution;
    const VerdictMeaning::Contribution brought = meaning_of(verdict->kind).contribution;
    if (brought == Wrong || (brought == WrongIfEntered && entered)) return Passage::Differs;
    if (halts(*verdict) && (record == nullptr || record->left_ns == 0)) return Passage::Missing;
  }
  if (entered) return record->left_ns != 0 ? Passage::Passed : Passage::Inside;
  if (position == nullptr) return Passage::Unknown;
  if (position->collective <= column.collective) return Passage::NotYet;
  return record != nullptr ? Passage::Missing : Passage::Passed;  // Or it is older than the rank's report.
}

}  // namespace

GroupModel::GroupModel() : TableModel({"Ranks", "State", "Position", "Collective", "Time there"}) {}

void GroupModel::show(const JobState& job) {
  std::map<std::tuple<int64_t, int, int64_t, int, QString>, RankGroup> groups;
  for (const RankState& rank : job.ranks) {
    const Record* record = rank.position();
    const Status status = rank_status(job, rank);
    const Record at = record != nullptr ? *record : Record{.collective = -1, .step = -1};
    // A rank that has left its last collective is done with that step, and waits for its stage's turn in the next.
    const bool done = at.left_ns != 0;
    RankGroup& group = groups[{at.step + (done ? 1 : 0), record != nullptr ? rank.plan.stage : 0, at.collective,
                               progress_in(at), status.word}];
    group.ranks.push_back(rank.plan.rank);
    group.status = status;
    if (record != nullptr) group.position = *record;
    if (rank.status) group.longest_seconds = std::max(group.longest_seconds, rank.status->unmoved_seconds);
  }
  std::vector<RankGroup> ordered;
  for (auto& [place, group] : groups) ordered.push_back(std::move(group));
  set_rows(std::move(ordered));
}

QString GroupModel::text(const RankGroup& group, int column) const {
  switch (column) {
    case RanksColumn:
      return to_qt(format_ranges(group.ranks));
    case StatusColumn:
      return group.status.word;
    case PositionColumn:
      return group.position ? position_text(*group.position) : "No step yet";
    case CollectiveColumn:
      return group.position ? collective_text(*group.position) : QString();
    default:
      return group.position ? phrase("{:.1f} s", group.longest_seconds) : QString();
  }
}

QVariant GroupModel::extra(const RankGroup& group, int column, int role) const {
  return role == Qt::ToolTipRole ? plain_tip(text(group, column)) : QVariant();
}

Status passage_status(Passage passage) {
  switch (passage) {
    case Passage::Unknown:
      return {Icon::Unknown, Tone::Muted, "Unknown"};
    case Passage::NotYet:
      return {Icon::Ring, Tone::Muted, "Not yet"};
    case Passage::Passed:
      return {Icon::Check, Tone::Good, "Passed"};
    case Passage::Inside:
      return {Icon::Clock, Tone::Warning, "Inside"};
    case Passage::Missing:
      return {Icon::Cross, Tone::Bad, "Missing"};
    case Passage::Differs:
      return {Icon::Alert, Tone::Bad, "Differs"};
    case Passage::NotInvolved:
      break;
  }
  return {};
}

void CollectiveGrid::show(const JobState& job) {
  std::vector<Record> columns;
  std::vector<std::vector<Passage>> cells;
  if (job.plan) {
    columns = choose_columns(job, *job.plan);
    for (const RankState& rank : job.ranks) {
      std::vector<Passage>& row = cells.emplace_back();
      for (const Record& column : columns) row.push_back(passage_of(job, *job.plan, rank, column));
    }
  }
  const bool reshaped = columns.size() != columns_.size() || cells.size() != cells_.size();
  if (reshaped) beginResetModel();
  columns_ = std::move(columns);
  cells_ = std::move(cells);
  if (reshaped) return endResetModel();
  if (columns_.empty()) return;
  Q_EMIT headerDataChanged(Qt::Horizontal, 0, columnCount() - 1);
  Q_EMIT dataChanged(index(0, 0), index(rowCount() - 1, columnCount() - 1));
}

QModelIndex CollectiveGrid::odd_cell() const {
  for (int row = 0; row < rowCount(); ++row) {
    for (int column = 0; column < columnCount(); ++column) {
      if (cells_[row][column] >= Passage::Missing) return index(row, column);
    }
  }
  return {};
}

int CollectiveGrid::rowCount(const QModelIndex& parent) const {
  return parent.isValid() ? 0 : static_cast<int>(cells_.size());
}

int CollectiveGrid::columnCount(const QModelIndex& parent) const {
  return parent.isValid() ? 0 : static_cast<int>(columns_.size());
}

QVariant CollectiveGrid::data(const QModelIndex& index, int role) const {
  if (!index.isValid() || (role != Qt::DisplayRole && role != Qt::ToolTipRole)) return {};
  const QString word = passage_status(passage(index)).word;
  if (role == Qt::DisplayRole) return word;
  return plain_tip(phrase("Rank {}: ", index.row()) + (word.isEmpty() ? "takes no part" : word.toLower()) + "\n" +
                   position_text(columns_[index.column()]));
}

QVariant CollectiveGrid::headerData(int section, Qt::Orientation orientation, int role) const {
  if (orientation == Qt::Vertical) return role == Qt::DisplayRole ? phrase("Rank {}", section) : QVariant();
  if (section < 0 || section >= columnCount()) return {};
  const Record& column = columns_[section];
  if (role == Qt::DisplayRole) return to_qt(format_count(column.collective));
  return role == Qt::ToolTipRole ? plain_tip(position_text(column)) : QVariant();
}

}  // namespace lockstep::ui
