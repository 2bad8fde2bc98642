#pragma once

#include <QPointer>
#include <QWidget>

#include "ui/models/host_models.h"

class QLabel;
class QMenu;
class QTableView;

namespace lockstep {
struct JobOptions;
struct UnknownHostKey;
}  // namespace lockstep

namespace lockstep::ui {

class Card;
class ClusterPage;
class Job;
class JobForm;
class Notice;
class RankModel;

/// Starts a job, and shows its plan and how far each host and rank has come.
class LaunchPage : public QWidget {
 public:
  /// Adds its command to `menu`.
  LaunchPage(Job& job, RankModel& ranks, ClusterPage& cluster, const JobOptions& given, QMenu& menu);

  QAction* launch_action() const { return launch_; }

 private:
  QLayout* make_progress_column(RankModel& ranks);
  void launch();
  void ask_about_key(const UnknownHostKey& key);
  void refresh_launch_action();
  void refresh_progress();

  Job& job_;
  ClusterPage& cluster_;
  HostProgressModel hosts_;
  QAction* launch_;
  JobForm* form_;
  QLabel* obstacle_;
  Notice* failure_;
  Notice* notes_;
  Card* empty_card_;
  Card* hosts_card_;
  Card* plan_card_;
  QTableView* host_table_;
  QList<QPointer<QWidget>> key_questions_;
};

}  // namespace lockstep::ui
