#include "ui/state/cluster/hostfile_document.h"

#include <QFileInfo>
#include <QJsonArray>
#include <QPlainTextDocumentLayout>
#include <QScopedValueRollback>
#include <QTextCursor>
#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/os/files.h"
#include "engine/os/folders.h"
#include "ui/state/text.h"
#include "ui/storage/documents.h"
#include "ui/storage/rescue.h"
#include "ui/storage/worker.h"

namespace lockstep::ui {
namespace {

constexpr const char* kRecentKey = "recent_hostfiles";
constexpr const char* kDraftsKey = "unsaved_hostfiles";
constexpr int kMostRecent = 8;

/// Also refuses what no hostfile needs, and an editor would take minutes to lay out.
std::string read_editable_text(const QString& path) {
  constexpr int kMostLines = 150'000;
  constexpr size_t kMostLineBytes = size_t{64} << 10;
  const std::string file = path.toStdString();
  std::string text = read_hostfile_text(file);
  size_t line_bytes = 0;
  int lines = 0;
  for (const char byte : text) {
    line_bytes = byte == '\n' ? 0 : line_bytes + 1;
    if (byte == '\n' && ++lines > kMostLines)
      throw bad_input("{} has more than {} lines.", file, format_count(kMostLines));
    if (line_bytes > kMostLineBytes) {
      throw bad_input("Line {} of {} is longer than the limit of {}.", lines + 1, file, format_bytes(kMostLineBytes));
    }
  }
  return text;
}

bool differs_on_disk(const std::string& path, const std::string& known) {
  try {
    return read_hostfile_text(path) != known;
  } catch (const Error&) {
    return false;  // It has gone, so nothing can be lost.
  }
}

}  // namespace

QString problem_text(const HostfileProblem& problem) {
  return problem.line > 0 ? phrase("Line {}: {}", problem.line, problem.message) : to_qt(problem.message);
}

HostfileDocument::HostfileDocument(Worker& disk, Settings& settings) : disk_(disk), settings_(settings) {
  text_.setDocumentLayout(new QPlainTextDocumentLayout(&text_));
  connect(&text_, &QTextDocument::contentsChanged, this, &HostfileDocument::parse);
  connect(&text_, &QTextDocument::modificationChanged, this, [this](bool modified) {
    if (!modified) drop_draft();
    if (modified && !following_file_) Q_EMIT edited();
    Q_EMIT changed();
  });
  draft_delay_.setSingleShot(true);
  connect(&draft_delay_, &QTimer::timeout, this, &HostfileDocument::keep_draft);
  connect(this, &HostfileDocument::changed, this, [this] {
    if (modified() && !draft_delay_.isActive()) draft_delay_.start(kDraftDelay);
  });
}

HostfileDocument::~HostfileDocument() { drop_draft(); }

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
        return [this, opened, full = QFileInfo(path).absoluteFilePath(), text = read_editable_text(path)] {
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
  ++serial_;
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
  Continuation written = [this, path, text, saved, serial = serial_] {
    if (serial != serial_) return;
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

void HostfileDocument::follow_file() {
  if (path_.isEmpty() || modified()) return;
  disk_.run(*this, [this, path = path_, known = text_on_disk_] {
    return [this, path, known, text = read_editable_text(path)] {
      if (path != path_ || known != text_on_disk_ || text == known || modified()) return;
      const QScopedValueRollback following(following_file_, true);
      text_on_disk_ = text;
      edit(to_qt(text).replace("\r\n", "\n"));
      text_.setModified(false);
    };
  });  // If it cannot be read, a job that needs it will say so.
}

void HostfileDocument::rescue_changes() {
  if (!modified()) return;
  disk_.perform(
      *this,
      [text = text_.toPlainText().toStdString(), path = path_] {
        std::vector<std::filesystem::path> files{home_folder() / "hostfile.unsaved"};
        if (!path.isEmpty()) files.insert(files.begin(), path.toStdString() + ".unsaved");
        rescue("The unsaved hostfile", text, files);
      },
      [this](const QString& message) { Q_EMIT failed("The hostfile could not be saved", message); });
}

void HostfileDocument::keep_draft() {
  drop_draft();  // The path may have changed.
  if (!modified()) return;
  QJsonObject drafts = settings_.get(kDraftsKey).toObject();
  drafts[path_] = QJsonObject{{"text", text_.toPlainText()}, {"original", to_qt(text_on_disk_)}};
  settings_.set(kDraftsKey, drafts);
  draft_path_ = path_;
}

void HostfileDocument::drop_draft() {
  if (!draft_path_) return;
  QJsonObject drafts = settings_.get(kDraftsKey).toObject();
  drafts.remove(*draft_path_);
  settings_.set(kDraftsKey, drafts);
  draft_path_.reset();
}

bool HostfileDocument::restore_draft(bool of_any_file) {
  const QJsonObject drafts = settings_.get(kDraftsKey).toObject();
  const QString path = of_any_file && !drafts.contains(path_) ? drafts.keys().value(0) : path_;
  if (modified() || !drafts.contains(path)) return false;
  const QJsonObject draft = drafts[path].toObject();
  const std::string original = draft["original"].toString().toStdString();
  if (path != path_) adopt(path, original);
  edit(draft["text"].toString());
  // Saving then asks first if another program has changed the file since the draft was begun.
  if (modified()) text_on_disk_ = original;
  draft_path_ = path;
  keep_draft();
  return modified();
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
