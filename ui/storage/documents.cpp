#include "ui/storage/documents.h"

#include <QJsonDocument>
#include <QUuid>
#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/files.h"
#include "ui/models/text.h"
#include "ui/storage/worker.h"

namespace lockstep::ui {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr int kSettingsDelayMilliseconds = 500;
constexpr const char* kSettingsFormat = "settings";

QString format_name(const QString& format) { return "lockstep-console " + format; }

QJsonObject read_document(const fs::path& file, const QString& format, bool (*is_sound)(const QJsonObject&)) {
  QJsonObject document = QJsonDocument::fromJson(QByteArray::fromStdString(read_file(file))).object();
  const bool is_ours = document.value("format") == format_name(format);
  const int version = document.value("version").toInt();
  if (is_ours && version > kVersion) {
    throw bad_input("{} is from a later Lockstep (version {} of its format), and is left as it is.", file.string(),
                    version);
  }
  if (is_ours && version == kVersion && is_sound(document)) return document;
  const fs::path aside = unused_name(file.string() + ".damaged");
  fs::rename(file, aside);
  throw bad_input("{} is damaged, and has been set aside as {}.", file.string(), aside.filename().string());
}

void write_document(const fs::path& file, const QString& format, const QJsonObject& document) {
  // Conversations are private.
  if (fs::create_directories(file.parent_path())) fs::permissions(file.parent_path(), fs::perms::owner_all);
  write_file_atomically(file, document_text(format, document));
}

bool is_present(const fs::path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

}  // namespace

std::string document_text(const QString& format, QJsonObject document) {
  document["format"] = format_name(format);
  document["version"] = kVersion;
  return QJsonDocument(document).toJson().toStdString();
}

fs::path unused_name(const fs::path& path) {
  fs::path name = path;
  for (int serial = 2; is_present(name); ++serial) name = fmt::format("{}-{}", path.string(), serial);
  return name;
}

Settings::Settings(fs::path file, Worker& disk, Complaint complain)
    : file_(std::move(file)), disk_(disk), complain_(std::move(complain)) {
  delay_.setSingleShot(true);
  delay_.setInterval(kSettingsDelayMilliseconds);
  connect(&delay_, &QTimer::timeout, this, &Settings::write);
  try {
    if (is_present(file_)) values_ = read_document(file_, kSettingsFormat, [](const QJsonObject&) { return true; });
  } catch (const std::exception& error) {
    writable_ = !is_present(file_);
    complain_("The settings could not be read",
              QString::fromUtf8(error.what()) +
                  (writable_ ? " The defaults are in use." : " Changes to the settings will not be kept."));
  }
}

Settings::~Settings() {
  if (delay_.isActive()) write();
}

void Settings::set(const QString& key, const QJsonValue& value) {
  if (values_.value(key) == value) return;
  values_[key] = value;
  if (writable_) delay_.start();
}

void Settings::write() {
  disk_.run(
      *this,
      [file = file_, values = values_] {
        write_document(file, kSettingsFormat, values);
        return Worker::Reply();
      },
      [this](const QString& message) { complain_("The settings could not be saved", message); });
}

Shelf::Shelf(fs::path folder, QString format, bool (*is_sound)(const QJsonObject&), Worker& disk, Complaint complain)
    : folder_(std::move(folder)),
      format_(std::move(format)),
      is_sound_(is_sound),
      disk_(disk),
      complain_(std::move(complain)) {}

QString Shelf::fresh_id() { return QUuid::createUuid().toString(QUuid::WithoutBraces); }

fs::path Shelf::file_of(const QString& id) const { return folder_ / (id.toStdString() + ".json"); }

Worker::FailureHandler Shelf::failure(const char* verb) const {
  return [this, verb](const QString& message) { complain_("The " + format_ + " could not be " + verb, message); };
}

void Shelf::list(std::function<void(const std::vector<Entry>&)> listed) {
  const auto task = [this, folder = folder_, format = format_, is_sound = is_sound_, listed = std::move(listed)] {
    std::vector<fs::path> files;
    if (is_present(folder)) files.assign(fs::directory_iterator(folder), {});
    std::vector<Entry> entries;
    QStringList problems;
    for (const fs::path& file : files) {
      if (file.extension() != ".json") continue;
      try {
        const QJsonObject document = read_document(file, format, is_sound);
        entries.push_back({to_qt(file.stem().native()), document.value("title").toString(),
                           QDateTime::fromString(document.value("saved").toString(), Qt::ISODateWithMs)});
      } catch (const std::exception& error) {
        problems.push_back(error.what());
      }
    }
    std::ranges::sort(entries, [](const Entry& one, const Entry& other) { return one.saved > other.saved; });
    return [this, entries, problems, listed] {
      if (!problems.empty()) complain_("A saved " + format_ + " could not be read", problems.join('\n'));
      listed(entries);
    };
  };
  disk_.run(*this, task, failure("looked for"));
}

void Shelf::load(const QString& id, std::function<void(const QJsonObject&)> loaded) {
  disk_.run(
      *this,
      [file = file_of(id), format = format_, is_sound = is_sound_, loaded = std::move(loaded)] {
        return [loaded, document = read_document(file, format, is_sound)] { loaded(document); };
      },
      failure("opened"));
}

void Shelf::save(const QString& id, const QString& title, QJsonObject document) {
  document["title"] = title;
  document["saved"] = QDateTime::currentDateTimeUtc().toString(Qt::ISODateWithMs);
  disk_.run(
      *this,
      [file = file_of(id), format = format_, document] {
        write_document(file, format, document);
        return Worker::Reply();
      },
      failure("saved"));
}

void Shelf::remove(const QString& id) {
  disk_.run(
      *this,
      [file = file_of(id)] {
        fs::remove(file);
        return Worker::Reply();
      },
      failure("deleted"));
}

}  // namespace lockstep::ui
