#pragma once

#include <QWidget>

class QTableView;

namespace lockstep::ui {

class Card;
class Session;

/// The live memory and the lanes of a job's ranks, in one column.
class MonitorPanel : public QWidget {
 public:
  explicit MonitorPanel(Session& session);

 private:
  void refresh();

  Session& session_;
  int suspect_ = -1;  ///< The rank last scrolled into view, if any.
  QTableView* bars_;
  QTableView* lanes_;
  Card* memory_card_;
  Card* lanes_card_;
  Card* empty_card_;
};

}  // namespace lockstep::ui
