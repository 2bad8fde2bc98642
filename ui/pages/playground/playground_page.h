#pragma once

#include <QWidget>

#include "ui/pages/menus.h"

class QPushButton;
class QStackedLayout;
class QTabBar;

namespace lockstep::ui {

class Composer;
class Placeholder;
class Session;

/// The conversation with the model, beside its ranks' memory and lanes.
class PlaygroundPage : public QWidget {
 public:
  PlaygroundPage(Session& session, const Menus& menus);

  Composer& composer() const { return *composer_; }

 private:
  void add_commands(QMenu& menu);
  QWidget* make_conversation_card();
  void pick_conversation();
  void export_conversation();
  void refresh();

  Session& session_;
  bool wants_chat_ = true;
  Composer* composer_;
  QTabBar* mode_;
  Placeholder* hint_;
  QList<QPushButton*> starters_;
  QStackedLayout* transcript_or_hint_;
  QAction* earlier_version_ = nullptr;
  QAction* later_version_ = nullptr;
  QAction* probabilities_ = nullptr;
  QAction* new_ = nullptr;
  QAction* open_ = nullptr;
  QAction* export_ = nullptr;
  QAction* delete_ = nullptr;
};

}  // namespace lockstep::ui
