#pragma once

#include "ui/widgets/controls.h"

namespace lockstep::ui {

class Cluster;
struct ClusterRow;

/// One host's slots, to tick, and what its checks have found.
class HostCard : public Card {
 public:
  explicit HostCard(Cluster& cluster);

  /// Null for none.
  void show_host(const ClusterRow* row);

 private:
  QWidget* make_details(const ClusterRow& row);

  Cluster& cluster_;
  QScrollArea* area_;
  QString shown_ = "nothing yet";  ///< All that the details are made from, but the ticks.
};

}  // namespace lockstep::ui
