#pragma once

#include <QObject>

#include "ui/pages/menus.h"

class QAction;

namespace lockstep::ui {

class Session;

/// What can be done to the job from any page: stop, restart, detach, attach, and the drills. Each action says why it
/// is disabled.
struct JobCommands : QObject {
  JobCommands(Session& session, const Menus& menus, QWidget* window);

  QAction* stop;
  QAction* restart;
  QAction* restart_without_suspects;
  QAction* detach;
  QAction* attach;
  QAction* stall_drill = nullptr;

 private:
  void add_drills(QMenu& menu);
  void pick_job();
  void offer_local_jobs();
  void refresh();

  Session& session_;
  QWidget* window_;
  QList<QAction*> drills_;
  bool drilling_ = false;  ///< The drill's prompt is sent once the restart has begun.
};

}  // namespace lockstep::ui
