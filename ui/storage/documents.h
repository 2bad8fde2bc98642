#pragma once

#include <QDateTime>
#include <QJsonObject>
#include <QObject>
#include <QTimer>
#include <filesystem>
#include <functional>
#include <vector>

// The console's files. Each is a JSON object that names its format and version, and is replaced in one step, off the
// GUI thread. One that is damaged is renamed, one of a later version is left alone, and neither is ever overwritten.
namespace lockstep::ui {

class Worker;

/// Tells the user of a file that could not be used.
using Complaint = std::function<void(const QString& heading, const QString& detail)>;

/// What the window remembers between runs.
class Settings : public QObject {
 public:
  /// Reads the file at once, since there is no window before that.
  Settings(std::filesystem::path file, Worker& disk, Complaint complain);
  ~Settings() override;

  QJsonValue get(const QString& key) const { return values_.value(key); }

  /// Changes in quick succession are written together.
  void set(const QString& key, const QJsonValue& value);

 private:
  void write();

  std::filesystem::path file_;
  Worker& disk_;
  Complaint complain_;
  QJsonObject values_;
  bool writable_ = true;
  QTimer delay_;
};

/// A folder of titled documents of one format.
class Shelf : public QObject {
 public:
  struct Entry {
    QString id;
    QString title;
    QDateTime saved;
  };

  /// `is_sound` tells a damaged document from a whole one. It is called on the disk's thread.
  Shelf(std::filesystem::path folder, QString format, bool (*is_sound)(const QJsonObject&), Worker& disk,
        Complaint complain);

  static QString fresh_id();

  /// The latest first.
  void list(std::function<void(const std::vector<Entry>&)> listed);
  void load(const QString& id, std::function<void(const QJsonObject&)> loaded);
  void save(const QString& id, const QString& title, QJsonObject document);
  void remove(const QString& id);

 private:
  std::filesystem::path file_of(const QString& id) const;
  std::function<void(const QString&)> failure(const char* verb) const;

  std::filesystem::path folder_;
  QString format_;
  bool (*is_sound_)(const QJsonObject&);
  Worker& disk_;
  Complaint complain_;
};

/// The content of a document's file.
std::string document_text(const QString& format, QJsonObject document);

/// `path` itself if nothing has that name, or else the first free one of `path`-2, `path`-3 and so on.
std::filesystem::path unused_name(const std::filesystem::path& path);

}  // namespace lockstep::ui
