#pragma once

#include <QObject>
#include <functional>

#include "engine/api/drill.h"
#include "ui/pages/menus.h"

class QAction;

namespace lockstep {
struct JobOptions;
struct RestartJob;
}  // namespace lockstep

namespace lockstep::ui {

class Session;

/// What can be done to the job from any page: stop, restart, detach, attach, and the drills. Each action says why it
/// is disabled, and asks first if it would affect others.
struct JobCommands : QObject {
  /// `job_options` gives the SSH config with which hosts are asked for their jobs.
  JobCommands(Session& session, const Menus& menus, QWidget* window, std::function<JobOptions()> job_options);

  QAction* stop;
  QAction* restart;
  QAction* restart_without_suspects;
  QAction* detach;
  QAction* attach;

 private:
  void stop_job();
  void restart_job(const RestartJob& order);
  void run_drill(DrillFault fault);
  void add_drills(QMenu& menu);
  void pick_job();
  void offer_local_jobs();
  void refresh();

  Session& session_;
  QWidget* window_;
  std::function<JobOptions()> job_options_;
  QList<QAction*> drills_;
  bool drilling_ = false;  ///< The drill's prompt is sent once the restart has begun.
};

}  // namespace lockstep::ui
