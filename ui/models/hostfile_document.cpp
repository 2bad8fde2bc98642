#include "ui/models/hostfile_document.h"

#include <QDir>
#include <QFileInfo>
#include <QJsonArray>
#include <QPlainTextDocumentLayout>
#include <QTextCursor>
#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/files.h"
#include "ui/models/text.h"
#include "ui/storage/documents.h"
#include "ui/storage/worker.h"

namespace lockstep::ui {
namespace {

constexpr const char* kRecentKey = "recent_hostfiles";
constexpr int kMostRecent = 8;

bool differs_on_disk(const std::string& path, const std::string& known) {
  try {
    return read_hostfile_text(path) != known;
  } catch (const Error&) {
    return false;  // It has gone, so nothing can be lost.
  }
}

void rescue(const std::string& text, const QStringList& originals) {
  for (const QString& original : originals) {
    if (original.isEmpty()) continue;
    const std::filesystem::path copy = unused_name(original.toStdString() + ".unsaved");
    try {
      write_file_atomically(copy, text);
      return fmt::print(stderr, "The hostfile's unsaved changes are in {}\n", copy.string());
    } catch (const Error& error) {
      fmt::print(stderr, "{}\n", error.what());
    }
  }
  fmt::print(stderr, "The unsaved hostfile was:\n{}\n", text);
}

}  // namespace

QString problem_text(const HostfileProblem& problem) {
  return problem.line > 0 ? phrase("Line {}: {}", problem.line, problem.message) : to_qt(problem.message);
}

HostfileDocument::HostfileDocument(Worker& disk, Settings& settings) : disk_(disk), settings_(settings) {
  text_.setDocumentLayout(new QPlainTextDocumentLayout(&text_));
  connect(&text_, &QTextDocument::contentsChanged, this, &HostfileDocument::parse);
  connect(&text_, &QTextDocument::modificationChanged, this, &HostfileDocument::changed);
}

QString HostfileDocument::name() const { return path_.isEmpty() ? "New hostfile" : QFileInfo(path_).fileName(); }

QStringList HostfileDocument::recent_paths() const { return settings_.get(kRecentKey).toVariant().toStringList(); }

QString HostfileDocument::obstacle() const {
  if (opening_) return "The hostfile is being read.";
  if (text_.isEmpty()) return "The hostfile names no host. Add some on the Cluster page.";
  return parsed_.problems.empty() ? QString() : "Mend the hostfile first. " + problem_text(parsed_.problems.front());
}

void HostfileDocument::edit(const QString& text) {
  // Only what differs is replaced, so that the cursor and the scrolling stay.
  const QString old = text_.toPlainText();
  const qsizetype head = std::ranges::mismatch(old, text).in1 - old.begin();
  const qsizetype tail =
      std::mismatch(old.rbegin(), old.rend() - head, text.rbegin(), text.rend() - head).first - old.rbegin();
  QTextCursor cursor(&text_);
  cursor.beginEditBlock();
  cursor.setPosition(static_cast<int>(head));
  cursor.setPosition(static_cast<int>(old.size() - tail), QTextCursor::KeepAnchor);
  cursor.insertText(text.mid(head, text.size() - head - tail));
  cursor.endEditBlock();
}

void HostfileDocument::clear() { adopt({}, {}); }

void HostfileDocument::open(const QString& path, const Continuation& opened) {
  opening_ = true;
  Q_EMIT changed();
  disk_.run(
      *this,
      [this, path, opened] {
        return
            [this, opened, full = QFileInfo(path).absoluteFilePath(), text = read_hostfile_text(path.toStdString())] {
              adopt(full, text);
              remember_path();
              Q_EMIT synchronized();
              if (opened) opened();
            };
      },
      [this](const QString& message) {
        opening_ = false;
        Q_EMIT changed();
        Q_EMIT failed("The hostfile could not be opened", message);
      });
}

void HostfileDocument::adopt(const QString& path, const std::string& text) {
  opening_ = false;
  path_ = path;
  text_on_disk_ = text;
  text_.setPlainText(to_qt(text));
  text_.setModified(false);
  Q_EMIT replaced();
  Q_EMIT changed();
}

void HostfileDocument::save(const QString& path, const Continuation& saved, const Continuation& conflict) {
  const std::string text = text_.toPlainText().toStdString();
  Continuation written = [this, path, text, saved] {
    path_ = path;
    text_on_disk_ = text;
    text_.setModified(text_.toPlainText().toStdString() != text);
    remember_path();
    Q_EMIT changed();
    Q_EMIT synchronized();
    if (saved) saved();
  };
  disk_.run(
      *this,
      [file = path.toStdString(), text, known = text_on_disk_, conflict, written] {
        if (conflict && differs_on_disk(file, known) && differs_on_disk(file, text)) return conflict;
        write_file_atomically(file, text);
        return written;
      },
      [this](const QString& message) { Q_EMIT failed("The hostfile could not be saved", message); });
}

void HostfileDocument::rescue_changes() {
  if (!modified()) return;
  disk_.run(
      *this,
      [text = text_.toPlainText().toStdString(), path = path_] {
        rescue(text, {path, QDir::home().filePath("hostfile")});
        return Worker::Reply();
      },
      [](const QString& message) { fmt::print(stderr, "{}\n", message.toStdString()); });
}

void HostfileDocument::parse() {
  const QString text = text_.toPlainText();
  if (std::exchange(parsed_text_, text) == text) return;  // Only the highlighting has changed.
  parsed_ = text.isEmpty() ? Hostfile{} : parse_hostfile(text.toStdString());
  Q_EMIT changed();
}

void HostfileDocument::remember_path() {
  QStringList paths = recent_paths();
  paths.removeAll(path_);
  paths.push_front(path_);
  settings_.set(kRecentKey, QJsonArray::fromStringList(paths.mid(0, kMostRecent)));
}

}  // namespace lockstep::ui
