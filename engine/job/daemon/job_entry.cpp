#include "engine/job/daemon/job_entry.h"

#include <random>

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "engine/base/error.h"
#include "engine/base/json.h"
#include "engine/base/strings.h"
#include "engine/os/files.h"
#include "engine/os/folders.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kEntryFormat = 1;
constexpr const char* kEntryFile = "entry.json";
constexpr size_t kIdLength = 8;
constexpr size_t kMaxEntryBytes = size_t{1} << 20;

fs::path jobs_folder() { return fs::absolute(state_folder() / "jobs"); }

std::string folder_name(std::string_view id) { return fmt::format("{}@{}", id, replace_all(machine_name(), "/", "_")); }

bool is_job_id(std::string_view id) {
  return id.size() == kIdLength && id.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool remove_folder(const fs::path& folder) {
  std::error_code failure;
  return fs::remove_all(folder, failure) > 0 && !failure;
}

}  // namespace

std::string fresh_job_id() { return fmt::format("{:08x}", std::random_device{}()); }

void check_job_id(std::string_view id) {
  if (!is_job_id(id)) throw bad_input("'{}' is not the id of a job. `lockstep jobs` lists them.", id);
}

std::string machine_name() {
  utsname system{};
  ::uname(&system);
  return system.nodename;
}

JobEntry::JobEntry(const JobSummary& job) : folder_(jobs_folder() / folder_name(job.id)) {
  std::error_code failure;
  fs::create_directories(folder_.parent_path(), failure);
  if (!failure && ::mkdir(folder_.c_str(), 0700) != 0) failure.assign(errno, std::generic_category());
  if (failure) {
    throw environment_error("Cannot create the job's entry in {}: {}. Set XDG_STATE_HOME to another folder.",
                            folder_.parent_path().string(), failure.message());
  }
  const Json entry{
      {"format", kEntryFormat}, {"process_id", job.process_id}, {"started", job.started}, {"model", job.options.model}};
  try {
    write_file_atomically(folder_ / kEntryFile, dump_json(entry) + "\n");
  } catch (const Error& error) {
    remove_folder(folder_);
    throw environment_error("{}. Make room, or set XDG_STATE_HOME to another folder.", error.what());
  }
  // Where the file system has no locks, the socket alone tells a live controller.
  lock_.reset(::open((folder_ / kEntryFile).c_str(), O_RDWR | O_CLOEXEC));
  ::flock(lock_.get(), LOCK_EX | LOCK_NB);
}

JobEntry::~JobEntry() {
  lock_.reset();  // NFS keeps a file that is open, and so its folder.
  remove_folder(folder_);
}

fs::path crash_log_of(std::string_view id) {
  return jobs_folder().replace_filename("crashes") / (folder_name(id) + ".log");
}

std::vector<std::string> list_entries() {
  std::vector<std::string> ids;
  std::error_code failure;
  for (const fs::directory_entry& entry : fs::directory_iterator(jobs_folder(), failure)) {
    const std::string name = entry.path().filename();
    const std::string id = name.substr(0, kIdLength);
    if (is_job_id(id) && name == folder_name(id)) ids.push_back(id);
  }
  if (failure && failure != std::errc::no_such_file_or_directory) {
    throw environment_error("Cannot list the jobs in {}: {}.", jobs_folder().string(), failure.message());
  }
  return ids;
}

JobSummary read_entry(const std::string& id) {
  JobSummary job{.id = id, .machine = machine_name(), .detached = true, .standing = JobStanding::Silent};
  try {
    const Json entry = parse_json(read_file(jobs_folder() / folder_name(id) / kEntryFile, kMaxEntryBytes), kEntryFile);
    if (entry.at("format") != kEntryFormat) {
      job.standing = JobStanding::Incompatible;
      job.detail = fmt::format("Its entry has format {}, and this version of Lockstep reads format {}.",
                               dump_json(entry.at("format")), kEntryFormat);
      return job;
    }
    job.process_id = entry.at("process_id").get<int>();
    job.started = entry.at("started").get<int64_t>();
    job.options.model = entry.at("model").get<std::string>();
  } catch (const std::exception&) {
    // A damaged entry still names the socket, and a controller that lives knows the rest.
  }
  return job;
}

bool remove_stale_entry(const std::string& id) {
  const fs::path folder = jobs_folder() / folder_name(id);
  UniqueFd lock(::open((folder / kEntryFile).c_str(), O_RDWR | O_CLOEXEC));
  if (lock && ::flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  lock.reset();
  return remove_folder(folder);
}

}  // namespace lockstep
