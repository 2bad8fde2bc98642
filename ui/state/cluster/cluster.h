#pragma once

#include <QDateTime>
#include <map>
#include <set>

#include "ui/item_models/table_model.h"
#include "ui/state/cluster/host_query.h"
#include "ui/state/status.h"

namespace lockstep::ui {

class HostfileDocument;

/// What has been found out about a host.
struct HostFindings {
  Status status{Icon::Ring, Tone::Muted, "Not checked"};
  std::optional<Inventory> inventory;
  std::vector<HostCheck> checks;
  QDateTime contact;
};

struct ClusterRow {
  Host host;
  HostFindings findings;
};

/// The hostfile's hosts, with what they have answered and the slots that are ticked. Editing a cell edits the text.
class Cluster : public TableModel<ClusterRow> {
  Q_OBJECT

 public:
  enum Column : uint8_t {
    NameColumn,
    UserColumn,
    PortColumn,
    SlotsColumn,
    StatusColumn,
    DevicesColumn,
    FreeColumn,
    VersionColumn,
    ContactColumn,
  };

  Cluster(HostfileDocument& hostfile, ControllerFactory ask_hosts, LoginMemory& secrets);

  /// Asks every host of the saved hostfile at once: quietly for a survey, or with all the checks.
  void probe(JobOptions options, LaunchGoal goal);
  /// A host has a wrapper or variables, which can run anything, and the user has not had it contacted yet. Merely
  /// looking at such a hostfile must not act on it.
  bool needs_consent() const;

  HostQuery& query() { return query_; }

  /// Learns from the events of a job or a plan too.
  void note(const Event& event);

  /// Those of the hostfile, or else a slot for each device that the host has reported.
  std::vector<int> slots_of(const ClusterRow& row) const;
  bool is_ticked(const Host& host, int slot) const { return !unticked_.contains({host.name, slot}); }
  void tick(const Host& host, int slot, bool ticked);

  /// Ticks what the filter keeps. One that the hostfile does not allow is bad input.
  void apply(const HostFilter& filter);
  HostFilter filter() const;

  /// "2 hosts, 8 ranks", of the ticked slots.
  QString summary() const;
  QString obstacle() const;

  Qt::ItemFlags flags(const QModelIndex& index) const override;
  bool setData(const QModelIndex& index, const QVariant& value, int role) override;

 Q_SIGNALS:
  void changed();
  void edit_refused(const QString& why);

 private:
  QString text(const ClusterRow& row, int column) const override;
  QVariant extra(const ClusterRow& row, int column, int role) const override;
  void follow_probe(const Event& event);
  std::optional<std::vector<int>> ticked_slots(const ClusterRow& row) const;
  void refresh_soon();
  void refresh();

  HostfileDocument& hostfile_;
  std::map<std::string, HostFindings> findings_;
  std::set<std::pair<std::string, int>> unticked_;  ///< Slot -1 stands for a host whose slots are not known.
  bool outdated_ = false;
  LaunchGoal goal_ = LaunchGoal::Survey;
  HostQuery query_;
};

Status check_status(const HostCheck& check);

}  // namespace lockstep::ui
