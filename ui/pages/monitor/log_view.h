#pragma once

#include <QSortFilterProxyModel>

#include "ui/item_models/log_model.h"
#include "ui/widgets/controls.h"

class QCheckBox;

namespace lockstep::ui {

class Session;

/// The merged log, with filters. The selected rank's lines stand out.
class LogView : public Card {
 public:
  explicit LogView(Session& session);

 private:
  class Filter : public QSortFilterProxyModel {
   public:
    explicit Filter(LogModel& log);
    const LogEntry& entry(const QModelIndex& index) const { return log_.row(mapToSource(index)); }
    void narrow(std::optional<int> rank, bool only_problems);

   private:
    bool filterAcceptsRow(int row, const QModelIndex& parent) const override;

    const LogModel& log_;
    std::optional<int> rank_;
    bool only_problems_ = false;
  };

  /// The selected lines, or else all that pass the filters.
  void copy() const;
  void narrow();
  void show_count();

  Session& session_;
  Filter filtered_;
  QCheckBox* only_rank_;
  QCheckBox* only_problems_;
  QTableView* table_;
};

}  // namespace lockstep::ui
