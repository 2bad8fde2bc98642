#pragma once

#include <QWidget>

#include "ui/pages/menus.h"

class QStackedWidget;
class QTabBar;

namespace lockstep::ui {

class Card;
class Session;

/// Three views of a running job: charts over its ranks, the timeline, and the log.
class MonitorPage : public QWidget {
 public:
  MonitorPage(Session& session, const Menus& menus);

 private:
  QWidget* make_overview();

  /// Whose memory and utilisation the charts show.
  int charted_rank() const;
  void refresh();

  Session& session_;
  QTabBar* tabs_;
  QStackedWidget* views_;
  Card* memory_;
  Card* busy_;
  Card* speed_;
  Card* queue_;
};

}  // namespace lockstep::ui
