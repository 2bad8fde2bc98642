#pragma once

#include <QWidget>
#include <functional>

#include "ui/models/host_models.h"

class QListWidget;
class QMenu;
class QStackedLayout;

namespace lockstep::ui {

class Card;
class HostfileEditor;
class Notice;

/// Edits one hostfile, beside the hosts that it names.
class ClusterPage : public QWidget {
  Q_OBJECT

 public:
  using Continuation = std::function<void()>;

  /// Adds its commands to `menu`.
  explicit ClusterPage(QMenu& menu);

  /// Empty until the hostfile has been opened or saved.
  const QString& path() const { return path_; }
  QString name() const;
  bool modified() const;

  /// "2 hosts, 8 ranks".
  QString summary() const { return hosts_.summary(); }

  /// Why a job cannot use this hostfile; empty if it can.
  QString obstacle() const;

  /// Replaces the text without asking. On failure the page says why, and keeps what it had.
  void open(const QString& path);

  /// Calls `saved` once the text is on disk, and never if the user backs out or writing fails.
  void save(const Continuation& saved = {});

  /// Calls `settled` once there is nothing unsaved that the user wants to keep.
  void settle_changes(const Continuation& settled);

  /// For when nobody can be asked: writes unsaved text to a new file, and names that on standard error.
  void rescue_changes() const;

 Q_SIGNALS:
  void changed();

  /// The user has opened or edited a hostfile, and so presumably means to run on it.
  void chosen();

  /// The page shows something that the user should see.
  void wants_attention();

 private:
  Card* make_editor_card(QMenu& menu);
  Card* make_hosts_card();
  void adopt(const QString& path, const std::string& text);
  void save_as(const Continuation& saved);
  void write(const QString& path, const Continuation& saved);
  bool changed_on_disk() const;
  void report(const QString& heading, const std::exception& error);
  void parse();
  void show_file_state();

  QString path_;
  std::string text_on_disk_;  ///< As last read or written.
  std::vector<HostfileProblem> problems_;
  HostfileModel hosts_;
  HostfileEditor* editor_;
  QListWidget* problem_list_;
  Notice* error_;
  QStackedLayout* hosts_or_hint_;
  Card* editor_card_;
  Card* hosts_card_;
};

}  // namespace lockstep::ui
