#pragma once

#include <QDateTime>
#include <QJsonObject>
#include <QObject>
#include <QTimer>
#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

// The console's files. Each is a JSON object that names its format and version, and is replaced in one step, off the
// GUI thread. One that is damaged is renamed, one of a later version is left alone, and neither is ever overwritten.
namespace lockstep::ui {

class Worker;

/// The longest file that is read. A conversation of a thousand long turns takes about 5 MiB.
inline constexpr size_t kMostDocumentBytes = size_t{256} << 20;

/// How soon after typing begins the text is put into the settings, where it outlives a window that is killed.
inline constexpr std::chrono::seconds kDraftDelay{2};

/// Tells the user of a file that could not be used.
using Complaint = std::function<void(const QString& heading, const QString& detail)>;

/// What the window remembers between runs.
class Settings : public QObject {
 public:
  /// Reads the file at once, since there is no window before that.
  Settings(std::filesystem::path file, Worker& disk, Complaint complain);
  ~Settings() override;

  QJsonValue get(const QString& key) const { return values_.value(key); }

  /// Changes in quick succession are written together. What another window has stored under other keys is kept.
  void set(const QString& key, const QJsonValue& value);

 private:
  void write();

  std::filesystem::path file_;
  Worker& disk_;
  Complaint complain_;
  QJsonObject values_;
  QJsonObject changes_;  ///< Since the start.
  bool writable_ = true;
  bool failed_ = false;  ///< The user has been told.
  QTimer delay_;
};

/// A folder of titled documents of one format. One that cannot be written is held in memory, where it is listed and
/// loaded like the others, and is tried again until it can. If another window has changed a document since this one
/// loaded or saved it, saving keeps that one too, under a new id.
class DocumentStore : public QObject {
 public:
  struct Entry {
    QString id;
    QString title;
    QDateTime saved;
  };

  /// `is_sound` tells a damaged document from a whole one. It is called on the disk's thread.
  DocumentStore(std::filesystem::path folder, QString format, bool (*is_sound)(const QJsonObject&), Worker& disk,
                Complaint complain);

  /// Whatever still cannot be written is rescued.
  ~DocumentStore() override;

  static QString fresh_id();

  /// The latest first.
  void list(std::function<void(const std::vector<Entry>&)> listed);
  void load(const QString& id, std::function<void(const QJsonObject&)> loaded);
  void save(const QString& id, const QString& title, QJsonObject document);
  void remove(const QString& id);

  /// Why some documents are only in memory; empty if none is.
  const QString& trouble() const { return trouble_; }

  /// Tries those again, in `folder` if one is given. Then calls `done`, whether that worked or not.
  void save_held(const std::optional<std::filesystem::path>& folder, std::function<void()> done);
  void discard_held();

 private:
  using Documents = std::map<QString, QJsonObject>;

  /// Only the disk's thread uses it.
  struct DiskState {
    /// Writes the held documents. Leaves those that could not be written, and returns why.
    QString write_each(const std::filesystem::path& folder, const QString& format);

    Documents held;                                                         ///< By id.
    std::map<std::filesystem::path, std::filesystem::file_time_type> seen;  ///< As last loaded or saved.
  };

  /// Changes the held documents and writes them to `folder`, on the disk's thread.
  void write_held(std::function<void(Documents&)> change, const std::filesystem::path& folder,
                  std::function<void()> done = {});
  std::function<void(const QString&)> failure(const char* verb) const;

  std::filesystem::path folder_;
  QString format_;
  bool (*is_sound_)(const QJsonObject&);
  Worker& disk_;
  Complaint complain_;
  std::shared_ptr<DiskState> state_ = std::make_shared<DiskState>();
  QString trouble_;
  QTimer retry_;
};

/// The content of a document's file.
std::string document_text(const QString& format, QJsonObject document);

}  // namespace lockstep::ui
