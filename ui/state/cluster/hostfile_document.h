#pragma once

#include <QObject>
#include <QTextDocument>
#include <QTimer>
#include <functional>
#include <optional>

#include "engine/cluster/hostfile/hostfile.h"

namespace lockstep::ui {

class Settings;
class Worker;

/// The hostfile that is being edited: its text, the hosts that it names, and its file.
class HostfileDocument : public QObject {
  Q_OBJECT

 public:
  using Continuation = std::function<void()>;

  HostfileDocument(Worker& disk, Settings& settings);

  /// Drops the draft, since a window that closes has saved, discarded or rescued its changes.
  ~HostfileDocument() override;

  QTextDocument& text() { return text_; }
  const Hostfile& parsed() const { return parsed_; }

  /// Empty until the hostfile has been opened or saved.
  const QString& path() const { return path_; }
  QString name() const;
  bool modified() const { return text_.isModified(); }
  bool opening() const { return opening_; }
  QStringList recent_paths() const;

  /// Why a job cannot use this hostfile; empty if it can.
  QString obstacle() const;

  /// As one step that can be undone.
  void edit(const QString& text);

  // These replace the text without asking.
  void clear();
  void open(const QString& path, const Continuation& opened = {});

  /// Calls `saved` once the text is on disk. If `conflict` is given and another program has changed the file, calls
  /// that and writes nothing.
  void save(const QString& path, const Continuation& saved, const Continuation& conflict = {});

  /// Jobs read the file, so unless the text has unsaved changes it follows what another program has written there.
  void follow_file();

  /// For when nobody can be asked: writes unsaved text to a new file, and names that on standard error.
  void rescue_changes();

  /// Unsaved changes are kept in the settings as a draft, so that they outlive a window that is killed. This applies
  /// the draft of the open file or else, with `of_any_file`, switches to another's. Returns whether there was one.
  bool restore_draft(bool of_any_file);

 Q_SIGNALS:
  void changed();

  /// By the user, for the first time since it was opened or saved.
  void edited();

  /// The text is the file's now, having been opened or saved.
  void synchronized();
  void replaced();

  /// The text is kept.
  void failed(const QString& heading, const QString& detail);

 private:
  void adopt(const QString& path, const std::string& text);
  void parse();
  void remember_path();
  void keep_draft();
  void drop_draft();

  Worker& disk_;
  Settings& settings_;
  QTextDocument text_;
  QString parsed_text_;
  Hostfile parsed_;
  QString path_;
  std::string text_on_disk_;  ///< As last read or written.
  int serial_ = 0;            ///< Counts replacements, so that news of an earlier text is not taken for this one's.
  bool opening_ = false;
  bool following_file_ = false;
  std::optional<QString> draft_path_;  ///< Under which this window has a draft in the settings.
  QTimer draft_delay_;
};

QString problem_text(const HostfileProblem& problem);

}  // namespace lockstep::ui
