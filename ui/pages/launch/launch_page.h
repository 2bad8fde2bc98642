#pragma once

#include <QTimer>
#include <QWidget>

#include "ui/item_models/rank_model.h"
#include "ui/pages/menus.h"
#include "ui/state/job/plan_preview.h"
#include "ui/widgets/charts/rank_views.h"

class QLabel;
class QStackedLayout;
class QTableView;

namespace lockstep::ui {

class Card;
class HostfileCard;
class JobForm;

class Notice;
class Placeholder;
class PlanPicture;
class PlanSizes;
class Session;
struct JobCommands;

/// Starts a job. Until then it shows the plan that the options would get, and then how far hosts and ranks have come.
class LaunchPage : public QWidget {
 public:
  LaunchPage(Session& session, const Menus& menus, HostfileCard& hostfile, const JobCommands& commands);
  ~LaunchPage() override;

  QAction* launch_action() const { return launch_; }
  JobForm& form() const { return *form_; }

  /// Fills the form from the command line, or else as it was at the last launch.
  void restore(bool launch);

 protected:
  void showEvent(QShowEvent* event) override;

 private:
  void add_form_footer(const JobCommands& commands);
  void add_profile_commands(QMenu& menu);
  QLayout* make_plan_column();
  void launch();
  void save_profile();
  void pick_profile(const QString& title, const std::function<void(const QString& id)>& picked);
  void follow_form();
  QString preview_obstacle() const;
  void update_preview(HostQuery::Manner manner);
  void refresh();

  Session& session_;
  HostfileCard& hostfile_;
  PlanPreview preview_;
  RankModel ranks_;
  PlainTableModel<HostRow> hosts_{{"Host", "State"}, HostRow::text};
  QTimer preview_delay_;
  QString launched_form_;  ///< While the form is as it was launched, a failed launch stays in sight.
  QAction* launch_;
  QAction* replan_;
  JobForm* form_;
  QLabel* obstacle_;
  QWidget* idle_buttons_;
  QWidget* running_buttons_;
  Notice* failure_;
  Notice* notes_;
  Card* hosts_card_;
  Card* plan_card_;
  QTableView* host_table_;
  QTableView* rank_table_;
  PlanPicture* picture_;
  PlanSizes* sizes_;

  Placeholder* hint_;
  QStackedLayout* plan_or_hint_;
};

}  // namespace lockstep::ui
