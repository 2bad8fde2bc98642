#pragma once

#include "engine/cluster/hostfile.h"
#include "ui/models/status.h"
#include "ui/models/table_model.h"

namespace lockstep::ui {

struct JobState;

/// The hosts that a hostfile names.
class HostfileModel : public TableModel<Host> {
 public:
  enum Column : uint8_t { NameColumn, UserColumn, PortColumn, SlotsColumn, LineColumn };

  HostfileModel();
  using TableModel::set_rows;

  /// "2 hosts, 8 ranks".
  QString summary() const;

 private:
  QString text(const Host& host, int column) const override;
};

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
