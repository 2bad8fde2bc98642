#pragma once

#include <QWidget>

#include "ui/models/memory_history.h"

class QTableView;

namespace lockstep::ui {

class Card;
class Job;
class MemoryChart;
class RankModel;

/// The live memory and the lanes of a job's ranks, in one column.
class MonitorPanel : public QWidget {
 public:
  /// `ranks` must have been updated by the time that this panel hears of a change in `job`.
  MonitorPanel(const Job& job, RankModel& ranks);

 private:
  void refresh();

  const Job& job_;
  const RankModel& ranks_;
  int suspect_ = -1;  ///< The rank last scrolled into view, if any.
  MemoryHistory history_;
  MemoryChart* chart_;
  QTableView* bars_;
  QTableView* lanes_;
  Card* memory_card_;
  Card* lanes_card_;
  Card* empty_card_;
};

}  // namespace lockstep::ui
