#include "engine/serving/batch/result_folder.h"

#include <algorithm>

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/os/files.h"
#include "engine/os/folders.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxSourceNameBytes = 180;
constexpr std::string_view kFailureSuffix = ".error.json";

/// What replace_file() names its drafts: "NAME.json.PROCESS-SERIAL.tmp".
constexpr const char* kDraftPattern = "*.json.[1-9]*([0-9])-@(0|[1-9]*([0-9])).tmp";

void remove_drafts(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (::fnmatch(kDraftPattern, entry.path().filename().c_str(), FNM_EXTMATCH) == 0) fs::remove(entry.path(), ignored);
  }
}

void remove_failure_records(const fs::path& folder) {
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    if (entry.path().native().ends_with(kFailureSuffix) && is_failure_record(entry.path()))
      ::unlink(entry.path().c_str());
  }
  ::rmdir(folder.c_str());
}

}  // namespace

std::string result_file_name(const std::string& id) {
  constexpr size_t kMaxIdBytes = 200;  // File names have 255, and a draft's ending needs some.
  constexpr size_t kKeptBytes = 100;
  const auto is_unsafe = [](char byte) { return is_control_byte(byte) || byte == '/' || byte == '\\'; };
  if (id.size() <= kMaxIdBytes && !id.starts_with('.') && std::ranges::none_of(id, is_unsafe)) return id + ".json";
  std::string name = id;
  std::ranges::replace_if(name, is_unsafe, '_');
  if (name.starts_with('.')) name.front() = '_';
  return fmt::format("{}~{}.json", excerpt(name, kKeptBytes), text_digest(id));
}

ResultFolder::ResultFolder(fs::path path, fs::perms permissions) : path_(std::move(path)), permissions_(permissions) {
  make_folder(path_, "results");
  lock_.reset(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock_) throw system_error("Cannot write to {}", path_.string());
  // A file system without locks is no reason to refuse.
  if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw environment_error("Another batch is writing to {}.", fs::absolute(path_).string());
  }
  remove_drafts(path_);
  remove_drafts(failure_place());
  remove_failure_records(failure_place());
}

std::optional<StoredResult> ResultFolder::read(const BatchRecord& record) const {
  const fs::path file = path_ / result_file_name(record.id);
  std::error_code absent;
  if (fs::equivalent(file, record.file, absent)) throw bad_input("Its result would overwrite the input itself.");
  if (fs::is_directory(file, absent)) throw bad_input("Its result cannot be written: {} is a folder.", file.string());
  if (!fs::is_regular_file(file, absent)) return std::nullopt;
  return to_stored_result(fields_of_object(read_file(file)), file);
}

void ResultFolder::write(const BatchRecord& record, const std::vector<JsonField>& result, Earlier earlier) {
  write_file(path_ / result_file_name(record.id), write_json_record(result), record.permissions, earlier);
}

fs::path ResultFolder::failure_file(const RecordPosition& position) const {
  std::string name = position.file.filename();
  if (name.size() > kMaxSourceNameBytes) name = text_digest(name);
  if (position.number > 0) name += fmt::format(".{}", position.number);
  return failure_place() / name.append(kFailureSuffix);
}

void ResultFolder::write_failure(const BatchRecord& record, const std::string& message) {
  const fs::path file = failure_file(record.position());
  make_folder(failure_place(), "failure records");
  write_file(file, format_failure(record, message), record.permissions,
             is_failure_record(file) ? Earlier::Superseded : Earlier::Keep);
}

void ResultFolder::remove_failure(const RecordPosition& position) {
  ::unlink(failure_file(position).c_str());
  ::rmdir(failure_place().c_str());  // if that was the last
}

void ResultFolder::make_folder(const fs::path& folder, std::string_view content) const {
  const fs::path named = (folder / "").lexically_normal().parent_path();  // Without a final slash.
  std::error_code reported_below;
  fs::create_directories(named.parent_path(), reported_below);
  ::mkdir(folder.c_str(), static_cast<mode_t>(permissions_));
  make_writable_folder(folder, content);
}

/// As NAME.json, or else NAME.2.json and so on.
void ResultFolder::move_to_replaced(const fs::path& file) {
  const fs::path folder = path_ / "replaced";
  make_folder(folder, "replaced files");
  fs::path target = folder / file.filename();
  std::error_code absent;
  for (int copy = 2; fs::exists(fs::symlink_status(target, absent)); ++copy) {
    target = folder / fmt::format("{}.{}.json", file.stem().string(), copy);
  }
  if (::rename(file.c_str(), target.c_str()) != 0) {
    throw system_error("Cannot move {} to {}", file.string(), folder.string());
  }
  ++replaced_;
}

/// It gets no permission beyond `permissions`, the umask, and those of the earlier file. A symbolic link in its place
/// is always kept, and never followed.
void ResultFolder::write_file(const fs::path& file, std::string_view content, fs::perms permissions, Earlier earlier) {
  std::error_code absent;
  const fs::file_status old = fs::symlink_status(file, absent);
  if (fs::is_regular_file(old)) permissions &= old.permissions() | fs::perms::owner_all;

  // The draft comes first, so that a full disk leaves the earlier file where it is.
  replace_file(file, content, permissions, [&](const fs::path& /*draft*/) {
    if (fs::exists(old) && (earlier == Earlier::Keep || !fs::is_regular_file(old))) move_to_replaced(file);
  });
}

}  // namespace lockstep
