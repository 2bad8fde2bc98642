#pragma once

#include <QWidget>
#include <functional>

#include "ui/pages/menus.h"

class QStackedLayout;
class QTableView;

namespace lockstep {
struct JobOptions;
}

namespace lockstep::ui {

class Card;
class HostCard;
class HostfileCard;
class Session;

/// The hostfile as a table of what its hosts have answered, over its text and the selected host's slots and checks.
class ClusterPage : public QWidget {
 public:
  /// `job_options` gives the model, the device and the SSH config that hosts are checked with.
  ClusterPage(Session& session, const Menus& menus, std::function<JobOptions()> job_options);

  HostfileCard& hostfile_card() const { return *text_; }
  QAction* add_action() const { return add_; }

 protected:
  void showEvent(QShowEvent* event) override;

 private:
  void add_commands(QMenu& menu);
  Card* make_hosts_card();
  void add_host();
  void remove_host();
  void survey_if_due();
  void follow_selection();
  void refresh();

  Session& session_;
  std::function<JobOptions()> job_options_;
  bool survey_due_ = false;
  HostfileCard* text_;
  HostCard* host_;
  QTableView* table_;
  QStackedLayout* table_or_hint_;
  Card* hosts_card_ = nullptr;
  QAction* add_ = nullptr;
  QAction* remove_ = nullptr;
  QAction* survey_ = nullptr;
  QAction* check_ = nullptr;
};

}  // namespace lockstep::ui
