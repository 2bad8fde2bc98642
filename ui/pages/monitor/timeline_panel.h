#pragma once

#include <QTimer>

#include "engine/job/events.h"
#include "ui/item_models/table_model.h"
#include "ui/state/job/timeline.h"
#include "ui/widgets/controls.h"

namespace lockstep::ui {

class Session;
class TimelineView;

/// Records the timeline, also out of sight, and shows it over a table of the selected lane.
class TimelinePanel : public QWidget {
 public:
  TimelinePanel(Session& session, QMenu& menu);
  ~TimelinePanel() override;

 protected:
  void showEvent(QShowEvent* event) override;

 private:
  static QString span_text(const Span& span, int column);

  void add_commands(QMenu& menu);
  void follow(const Event& event);
  void refresh();

  Session& session_;
  Timeline timeline_;
  PlainTableModel<Span> spans_{{"Collective", "Position", "Computing", "Waiting", "Communicating"}, span_text};
  QTimer pace_;
  TimelineView* view_;
  Card* lanes_card_;
  Card* table_card_;
  QAction* pause_ = nullptr;
  int listed_rank_ = 0;
};

}  // namespace lockstep::ui
