#pragma once

#include <QSortFilterProxyModel>

#include "ui/models/log_model.h"
#include "ui/widgets/controls.h"

namespace lockstep::ui {

/// The merged log, with a filter.
class LogPage : public Card {
 public:
  explicit LogPage(const Job& job);

 private:
  /// The selected lines, or else all that pass the filter.
  void copy() const;
  void show_count();

  LogModel log_;
  QSortFilterProxyModel filtered_;
  QTableView* table_;
};

}  // namespace lockstep::ui
