#pragma once

#include <functional>

#include "ui/widgets/controls.h"

class QListWidget;

namespace lockstep::ui {

class HostfileEditor;
class Session;

/// The hostfile as text, with its problems, and the commands that open and save it.
class HostfileCard : public Card {
 public:
  using Continuation = std::function<void()>;

  HostfileCard(Session& session, QMenu& menu);

  HostfileEditor& editor() const { return *editor_; }
  QAction* open_action() const { return open_; }

  /// Calls `saved` once the text is on disk, at once if it is already, and never if the user backs out or it fails.
  void save(const Continuation& saved = {});

  /// Calls `settled` once there is nothing unsaved that the user wants to keep.
  void settle_changes(const Continuation& settled);

  /// Says what went wrong, until the text next changes.
  void report(const QString& heading, const QString& detail);

 private:
  void add_commands(QMenu& menu);
  void list_recent(QMenu& menu);
  void save_as(const Continuation& saved);
  void refresh();

  Session& session_;
  HostfileEditor* editor_;
  QListWidget* problem_list_;
  Notice* error_;
  QAction* open_ = nullptr;
};

}  // namespace lockstep::ui
