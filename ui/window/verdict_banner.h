#pragma once

#include "ui/widgets/controls.h"

namespace lockstep::ui {

class IncidentList;
class Session;
struct JobCommands;

/// Above every page while there is a verdict. It outlasts Stop, until it is dismissed or another job starts. A new
/// verdict is also announced to screen readers and on the desktop.
class VerdictBanner : public Notice {
 public:
  VerdictBanner(Session& session, IncidentList& incidents, const JobCommands& commands);

 private:
  void refresh();

  Session& session_;
  QString announced_title_;
  QPushButton* stop_;
  QPushButton* dismiss_;
};

}  // namespace lockstep::ui
