#pragma once

#include <QWidget>

#include "ui/models/conversation.h"

class QLabel;
class QLineEdit;
class QMenu;
class QPlainTextEdit;
class QProgressBar;
class QPushButton;
class QStackedLayout;

namespace lockstep::ui {

class Card;
class Placeholder;
class RankModel;

/// The conversation with the model, beside its ranks' memory and lanes.
class PlaygroundPage : public QWidget {
 public:
  /// Adds its commands to `menu`.
  PlaygroundPage(Job& job, RankModel& ranks, QMenu& menu);

  /// Types the prompt now, and sends it when a job next becomes ready.
  void send_when_ready(const QString& prompt);

 private:
  QLayout* make_composer();

  /// Throws bad input if a field holds what no model could take.
  GenerationOptions options() const;
  QString obstacle() const;
  void send();
  void refresh();

  Job& job_;
  Conversation conversation_;
  bool send_when_ready_ = false;
  QAction* send_;
  QAction* stop_;
  QAction* clear_;
  QPushButton* send_button_;
  QPushButton* stop_button_;
  Card* card_;
  Placeholder* hint_;
  QStackedLayout* transcript_or_hint_;
  QProgressBar* prefill_;
  QPlainTextEdit* prompt_;
  QLabel* obstacle_;
  QLineEdit* temperature_;
  QLineEdit* top_p_;
  QLineEdit* seed_;
  QLineEdit* max_tokens_;
};

}  // namespace lockstep::ui
