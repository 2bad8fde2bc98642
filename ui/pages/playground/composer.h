#pragma once

#include <QTimer>
#include <QWidget>

#include "ui/state/fields/fields.h"

class QLabel;
class QMenu;
class QPlainTextEdit;
class QProgressBar;
class QPushButton;

namespace lockstep::ui {

class FieldForm;
class Session;

/// Where a prompt is typed, with the options that it is sent with.
class Composer : public QWidget {
 public:
  Composer(Session& session, QMenu& menu);
  ~Composer() override;

  /// Whether prompts are a chat's messages, or texts to continue.
  void set_chat(bool chat);

  void send_now(const QString& prompt);

  /// Types the prompt now, and sends it when a job next becomes ready.
  void send_when_ready(const QString& prompt);

  /// The next prompt replaces this turn.
  void edit(size_t turn);
  QAction* regenerate_action() const { return regenerate_; }

 private:
  void add_commands(QMenu& menu);
  QWidget* make_options_panel();
  FieldValues options() const;
  void set_options(const FieldValues& options);
  QString obstacle() const;
  void send();
  void regenerate();
  void stop_editing();

  /// Puts a prompt that has not been sent into the settings, for the next run.
  void keep_unsent();
  void refresh();

  Session& session_;
  bool chat_ = true;
  bool send_when_ready_ = false;
  std::optional<size_t> edited_turn_;
  QString draft_;  ///< What was typed before an edit, or the command line's prompt, took its place.
  QAction* send_ = nullptr;
  QAction* stop_ = nullptr;
  QAction* regenerate_ = nullptr;
  QAction* edit_last_ = nullptr;
  QAction* unfold_ = nullptr;
  QPushButton* send_button_ = nullptr;
  QPushButton* stop_button_ = nullptr;
  QPushButton* cancel_edit_;
  QProgressBar* prefill_;
  QPlainTextEdit* system_;
  FieldForm* sampling_;
  QPlainTextEdit* prompt_;
  QLabel* note_;
  QTimer unsent_delay_;
};

}  // namespace lockstep::ui
