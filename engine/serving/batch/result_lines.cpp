#include "engine/serving/batch/result_lines.h"

#include <algorithm>
#include <tuple>
#include <unordered_set>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "engine/base/strings.h"
#include "engine/base/unicode/encoding.h"
#include "engine/os/files.h"
#include "engine/os/folders.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// A failure leaves the file as it was.
void append_durably(int file, std::string_view lines, const fs::path& name) {
  const off_t size = ::lseek(file, 0, SEEK_END);
  if (write_all(file, lines) && ::fdatasync(file) == 0) return;
  const Failure failure = to_failure(system_error("Cannot write {}", name.string()));
  std::ignore = ::ftruncate(file, size);
  throw Error(failure);
}

}  // namespace

ResultLines::ResultLines(const fs::path& path, fs::perms permissions, const BatchLimits& limits)
    : permissions_(permissions | fs::perms::owner_write), max_bytes_(limits.output_bytes) {
  make_writable_folder(fs::absolute(path).parent_path(), "results");
  std::error_code absent;
  const fs::file_status old = fs::status(path, absent);
  if (fs::is_other(old)) throw bad_input("Cannot write results to {}: it is no regular file.", path.string());
  if (fs::exists(old)) permissions_ &= old.permissions() | fs::perms::owner_all;
  path_ = fs::exists(old) && fs::is_symlink(path) ? fs::canonical(path) : path;
  lock();
  try {
    load(read_whole_lines(replaced_path()), /*is_set_aside=*/true);
    if (fs::exists(old)) load(to_utf8(read_file(path_, max_bytes_)), /*is_set_aside=*/false);
    load(read_whole_lines(journal_path()), /*is_set_aside=*/false);
  } catch (const Error&) {
    remove_journal_if_empty();
    throw;
  }
}

ResultLines::~ResultLines() { remove_journal_if_empty(); }

void ResultLines::remove_journal_if_empty() const {
  if (::lseek(journal_.get(), 0, SEEK_END) == 0) ::unlink(journal_path().c_str());
}

UniqueFd ResultLines::open_for_appending(const fs::path& file) const {
  const auto allowed = static_cast<mode_t>(permissions_);
  UniqueFd opened(::open(file.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, allowed));
  struct stat status{};
  if (!opened || ::fstat(opened.get(), &status) != 0) throw system_error("Cannot write {}", file.string());
  if ((status.st_mode & ACCESSPERMS & ~allowed) != 0) ::fchmod(opened.get(), status.st_mode & allowed);
  return opened;
}

void ResultLines::lock() {
  // A batch that ends removes its journal, perhaps just after this one has opened it.
  for (struct stat status{}; status.st_nlink == 0;) {
    journal_ = open_for_appending(journal_path());
    // A file system without locks is no reason to refuse.
    if (::flock(journal_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      throw environment_error("Another batch is writing to {}.", fs::absolute(path_).string());
    }
    if (::fstat(journal_.get(), &status) != 0) throw system_error("Cannot write {}", journal_path().string());
  }
}

/// Of a file that is appended to. The line that a killed run left half written is cut off.
std::string ResultLines::read_whole_lines(const fs::path& file) const {
  if (std::error_code absent; !fs::is_regular_file(fs::symlink_status(file, absent))) return "";
  std::string text = read_file(file, max_bytes_);
  if (text.empty() || text.ends_with('\n')) return text;
  text.erase(text.rfind('\n') + 1);
  fs::resize_file(file, text.size());
  return text;
}

void ResultLines::load(std::string_view text, bool is_set_aside) {
  while (!text.empty()) {
    Line line{std::string(trim_blanks(take_line(text))), is_set_aside};
    if (line.text.empty()) continue;
    const std::vector<JsonField> fields = fields_of_object(line.text);
    if (const std::optional<StoredResult> result = to_stored_result(fields, path_); result && result->id) {
      store(*result->id, std::move(line), Earlier::Keep);
    } else if (!is_failure_line(fields)) {
      retire(line);
    }
  }
}

void ResultLines::store(const std::string& id, Line line, Earlier earlier) {
  Line& place = results_[id];
  if (place.text == line.text) return;
  if (earlier == Earlier::Keep && !place.text.empty()) retire(place);
  place = std::move(line);
}

void ResultLines::retire(Line& line) {
  if (!std::exchange(line.is_set_aside, true)) retired_.append(line.text).push_back('\n');
}

std::optional<StoredResult> ResultLines::read(const BatchRecord& record) const {
  const auto found = results_.find(record.id);
  return found == results_.end() ? std::nullopt : to_stored_result(fields_of_object(found->second.text), path_);
}

void ResultLines::write(const BatchRecord& record, const std::vector<JsonField>& result, Earlier earlier) {
  permissions_ &= record.permissions | fs::perms::owner_all;
  Line line{write_json_object(result)};
  append_durably(journal_.get(), line.text + "\n", journal_path());
  store(record.id, std::move(line), earlier);
}

void ResultLines::write_failure(const BatchRecord& record, const std::string& message) {
  permissions_ &= record.permissions | fs::perms::owner_all;
  failures_[record.position()] = format_failure_line(record, message);
}

void ResultLines::publish(const std::map<RecordPosition, std::string>& ids) {
  std::map<RecordPosition, std::string_view> lines(failures_.begin(), failures_.end());
  std::unordered_set<std::string_view> shown;
  for (const auto& [position, id] : ids) {
    const auto result = results_.find(id);
    if (result != results_.end() && lines.emplace(position, result->second.text).second) shown.insert(id);
  }
  for (auto& [id, line] : results_) {
    if (!shown.contains(id)) retire(line);
  }
  std::string content;
  for (const auto& [position, line] : lines) content.append(line).push_back('\n');
  replace_file(path_, content, permissions_, [&](const fs::path& /*draft*/) {
    if (!retired_.empty()) append_durably(open_for_appending(replaced_path()).get(), retired_, replaced_path());
    replaced_ += std::ranges::count(std::exchange(retired_, {}), '\n');
  });
  if (::ftruncate(journal_.get(), 0) != 0) throw system_error("Cannot write {}", journal_path().string());
}

bool is_result_lines_path(const fs::path& output) {
  const std::string extension = ascii_lowercase(output.extension().string());
  std::error_code absent;
  return (extension == ".jsonl" || extension == ".ndjson") && !fs::is_directory(output, absent);
}

}  // namespace lockstep
