#pragma once

#include <QScrollArea>
#include <functional>
#include <vector>

class QAction;
class QPushButton;
class QVBoxLayout;

namespace lockstep::ui {

class Conversation;
class TurnView;

/// What the buttons of a turn do.
struct TurnCommands {
  std::function<void(size_t turn)> edit;
  std::function<void(size_t turn, int reply)> show_probabilities;
  QAction* regenerate = nullptr;  ///< For the last turn.
};

/// Shows a conversation as it grows. A long one starts with its last turns.
class Transcript : public QScrollArea {
 public:
  Transcript(Conversation& conversation, TurnCommands commands);

 private:
  void rebuild_from(size_t first);
  void show_earlier();

  Conversation& conversation_;
  TurnCommands commands_;
  size_t first_shown_ = 0;
  std::vector<TurnView*> views_;
  QPushButton* earlier_;
  QVBoxLayout* turns_;
};

}  // namespace lockstep::ui
