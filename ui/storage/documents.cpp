#include "ui/storage/documents.h"

#include <QJsonDocument>
#include <QUuid>
#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/os/files.h"
#include "ui/storage/rescue.h"
#include "ui/storage/worker.h"

namespace lockstep::ui {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr int kSettingsDelayMilliseconds = 500;
constexpr int kRetryMilliseconds = 5000;
constexpr qsizetype kMostProblemsShown = 3;
constexpr const char* kSettingsFormat = "settings";

QString format_name(const QString& format) { return "lockstep-console " + format; }

QJsonObject read_document(const fs::path& file, const QString& format, bool (*is_sound)(const QJsonObject&)) {
  QJsonParseError syntax;
  QJsonObject document =
      QJsonDocument::fromJson(QByteArray::fromStdString(read_file(file, kMostDocumentBytes)), &syntax).object();
  const bool is_ours = document.value("format") == format_name(format);
  const int version = document.value("version").toInt();
  if (is_ours && version > kVersion) {
    throw bad_input("{} is from a later Lockstep (version {} of its format), and is left as it is.", file.string(),
                    version);
  }
  if (is_ours && version == kVersion && is_sound(document)) return document;
  const fs::path aside = unused_name(file.string() + ".damaged");
  std::error_code stuck;
  fs::rename(file, aside, stuck);
  const QString cause = syntax.error == QJsonParseError::NoError ? "it holds no whole " + format : syntax.errorString();
  throw bad_input(
      "{} is damaged ({}), and {}.", file.string(), cause.toStdString(),
      stuck ? "cannot be set aside: " + stuck.message() : "has been set aside as " + aside.filename().string());
}

void write_document(const fs::path& file, const QString& format, const QJsonObject& document) {
  const fs::path folder = file.parent_path();
  std::error_code error;
  // Conversations are private.
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  if (error) throw environment_error("Cannot make the folder {}: {}.", folder.string(), error.message());
  write_file_atomically(file, document_text(format, document));
}

bool is_present(const fs::path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

QJsonObject read_settings(const fs::path& file) {
  return is_present(file) ? read_document(file, kSettingsFormat, [](const QJsonObject&) { return true; })
                          : QJsonObject();
}

fs::path file_of(const fs::path& folder, const QString& id) { return folder / (id.toStdString() + ".json"); }

DocumentStore::Entry entry_of(const QString& id, const QJsonObject& document) {
  return {id, document["title"].toString(), QDateTime::fromString(document["saved"].toString(), Qt::ISODateWithMs)};
}

}  // namespace

std::string document_text(const QString& format, QJsonObject document) {
  document["format"] = format_name(format);
  document["version"] = kVersion;
  return QJsonDocument(document).toJson().toStdString();
}

Settings::Settings(fs::path file, Worker& disk, Complaint complain)
    : file_(std::move(file)), disk_(disk), complain_(std::move(complain)) {
  delay_.setSingleShot(true);
  delay_.setInterval(kSettingsDelayMilliseconds);
  connect(&delay_, &QTimer::timeout, this, &Settings::write);
  try {
    values_ = read_settings(file_);
  } catch (const std::exception& error) {
    writable_ = !is_present(file_);
    complain_("The settings could not be read",
              QString::fromUtf8(error.what()) +
                  (writable_ ? " The defaults are in use." : " Changes to the settings will not be kept."));
  }
}

Settings::~Settings() {
  if (delay_.isActive() || failed_) write();
}

void Settings::set(const QString& key, const QJsonValue& value) {
  if (values_.value(key) == value) return;
  values_[key] = value;
  changes_[key] = value;
  if (writable_) delay_.start();
}

void Settings::write() {
  disk_.perform(
      *this,
      [file = file_, own = values_, changes = changes_] {
        QJsonObject values = is_present(file) ? read_settings(file) : own;
        for (const QString& key : changes.keys()) values[key] = changes[key];
        write_document(file, kSettingsFormat, values);
      },
      [this](const QString& message) {
        if (!std::exchange(failed_, true)) complain_("The settings could not be saved", message);
      });
}

QString DocumentStore::DiskState::write_each(const fs::path& folder, const QString& format) {
  QString trouble;
  std::erase_if(held, [&](const auto& entry) {
    try {
      const fs::path file = file_of(folder, entry.first);
      if (seen.contains(file) && is_present(file) && fs::last_write_time(file) != seen[file]) {
        fs::rename(file, file_of(folder, fresh_id()));
      }
      write_document(file, format, entry.second);
      seen[file] = fs::last_write_time(file);
      return true;
    } catch (const std::exception& error) {
      trouble = error.what();
      return false;
    }
  });
  return trouble;
}

DocumentStore::DocumentStore(fs::path folder, QString format, bool (*is_sound)(const QJsonObject&), Worker& disk,
                             Complaint complain)
    : folder_(std::move(folder)),
      format_(std::move(format)),
      is_sound_(is_sound),
      disk_(disk),
      complain_(std::move(complain)) {
  retry_.setSingleShot(true);
  retry_.setInterval(kRetryMilliseconds);
  connect(&retry_, &QTimer::timeout, this, [this] { write_held({}, folder_); });
}

DocumentStore::~DocumentStore() {
  disk_.perform(*this, [state = state_, folder = folder_, format = format_] {
    state->write_each(folder, format);
    for (const auto& [id, document] : state->held) {
      rescue("An unsaved " + format.toStdString(), document_text(format, document), {file_of(folder, id)});
    }
  });
}

QString DocumentStore::fresh_id() { return QUuid::createUuid().toString(QUuid::WithoutBraces); }

Worker::FailureHandler DocumentStore::failure(const char* verb) const {
  return [this, verb](const QString& message) { complain_("The " + format_ + " could not be " + verb, message); };
}

void DocumentStore::list(std::function<void(const std::vector<Entry>&)> listed) {
  const auto task = [this, state = state_, folder = folder_, format = format_, is_sound = is_sound_,
                     listed = std::move(listed)] {
    std::vector<Entry> entries;
    QStringList problems;
    for (const auto& [id, document] : state->held) entries.push_back(entry_of(id, document));
    std::error_code unlisted;
    std::vector<fs::path> files;
    if (is_present(folder)) files.assign(fs::directory_iterator(folder, unlisted), {});
    if (unlisted) problems.push_back(fmt::format("Cannot list {}: {}.", folder.string(), unlisted.message()).c_str());
    for (const fs::path& file : files) {
      const QString id = QString::fromStdString(file.stem());
      if (file.extension() != ".json" || state->held.contains(id)) continue;
      try {
        entries.push_back(entry_of(id, read_document(file, format, is_sound)));
      } catch (const std::exception& error) {
        if (problems.size() < kMostProblemsShown) problems.push_back(error.what());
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

void DocumentStore::load(const QString& id, std::function<void(const QJsonObject&)> loaded) {
  disk_.run(
      *this,
      [state = state_, id, folder = folder_, format = format_, is_sound = is_sound_, loaded = std::move(loaded)] {
        const fs::path file = file_of(folder, id);
        const bool is_held = state->held.contains(id);
        std::error_code unreadable;  // Reading it says why.
        if (!is_held) state->seen[file] = fs::last_write_time(file, unreadable);
        QJsonObject document = is_held ? state->held.at(id) : read_document(file, format, is_sound);
        return [loaded, document = std::move(document)] { loaded(document); };
      },
      failure("opened"));
}

void DocumentStore::save(const QString& id, const QString& title, QJsonObject document) {
  document["title"] = title;
  document["saved"] = QDateTime::currentDateTimeUtc().toString(Qt::ISODateWithMs);
  write_held([id, document](Documents& held) { held[id] = document; }, folder_);
}

void DocumentStore::remove(const QString& id) {
  write_held([id](Documents& held) { held.erase(id); }, folder_);
  disk_.perform(
      *this,
      [file = file_of(folder_, id)] {
        std::error_code error;
        if (is_present(file)) fs::remove(file, error);
        if (error) throw environment_error("Cannot delete {}: {}.", file.string(), error.message());
      },
      failure("deleted"));
}

void DocumentStore::save_held(const std::optional<fs::path>& folder, std::function<void()> done) {
  write_held({}, folder.value_or(folder_), std::move(done));
}

void DocumentStore::discard_held() {
  write_held([](Documents& held) { held.clear(); }, folder_);
}

void DocumentStore::write_held(std::function<void(Documents&)> change, const fs::path& folder,
                               std::function<void()> done) {
  const auto task = [this, state = state_, folder, format = format_, change = std::move(change),
                     done = std::move(done)] {
    if (change) change(state->held);
    return [this, done, trouble = state->write_each(folder, format)] {
      if (std::exchange(trouble_, trouble).isEmpty() && !trouble.isEmpty()) {
        complain_("The " + format_ + " could not be saved",
                  trouble + "\nThis window keeps it, and saves it as soon as it can.");
      }
      if (!trouble.isEmpty()) retry_.start();
      if (done) done();
    };
  };
  disk_.run(*this, task, failure("saved"));
}

}  // namespace lockstep::ui
