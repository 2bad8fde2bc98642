#pragma once

#include <optional>
#include <vector>

#include "engine/diagnosis/recorder/recorder_layout.h"
#include "ui/item_models/table_model.h"
#include "ui/state/status.h"

// Two ways to see which rank is the odd one out.
namespace lockstep::ui {

struct JobState;

struct RankGroup {
  std::vector<int> ranks;
  Status status;
  std::optional<Record> position;
  double longest_seconds = 0;
};

/// Ranks that stand at the same place in the same state, the least advanced first.
class GroupModel : public TableModel<RankGroup> {
 public:
  enum Column : uint8_t { RanksColumn, StatusColumn, PositionColumn, CollectiveColumn, TimeColumn };

  GroupModel();
  void show(const JobState& job);

 private:
  QString text(const RankGroup& group, int column) const override;
  QVariant extra(const RankGroup& group, int column, int role) const override;
};

enum class Passage : uint8_t { NotInvolved, Unknown, NotYet, Passed, Inside, Missing, Differs };

/// The word, icon and colour of a cell.
Status passage_status(Passage passage);

/// A row for each rank, and a column for each of the stages' latest collectives.
class CollectiveGrid : public QAbstractTableModel {
 public:
  void show(const JobState& job);

  Passage passage(const QModelIndex& index) const { return cells_.at(index.row()).at(index.column()); }

  /// The first cell that is missing or differs, if any is.
  QModelIndex odd_cell() const;

  int rowCount(const QModelIndex& parent = {}) const override;
  int columnCount(const QModelIndex& parent = {}) const override;
  QVariant data(const QModelIndex& index, int role) const override;
  QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

 private:
  std::vector<Record> columns_;
  std::vector<std::vector<Passage>> cells_;
};

}  // namespace lockstep::ui
