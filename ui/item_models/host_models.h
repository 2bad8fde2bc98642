#pragma once

#include "ui/item_models/table_model.h"
#include "ui/state/status.h"

namespace lockstep::ui {

struct JobState;

struct HostRow {
  QString name;
  Status status;
};

/// How far each host of the job has come.
class HostProgressModel : public TableModel<HostRow> {
 public:
  enum Column : uint8_t { NameColumn, StatusColumn };

  HostProgressModel();
  void show(const JobState& job);

 private:
  QString text(const HostRow& host, int column) const override;
};

}  // namespace lockstep::ui
