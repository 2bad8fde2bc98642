#include "engine/cluster/agent/inspection/inspection.h"

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "engine/base/strings.h"
#include "engine/cluster/agent/inspection/stack.h"
#include "engine/cluster/agent/inspection/thread_watch.h"
#include "engine/cluster/protocol/node_command.h"
#include "engine/os/files.h"
#include "engine/os/stream_ends.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kTimeout{3};
constexpr std::string_view kFileLine = "file ";
constexpr std::string_view kFrameLine = "frame ";

std::string read_text(int process_id, uint64_t address) {
  const UniqueFd memory(::open(fmt::format("/proc/{}/mem", process_id).c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 4096> text{};
  return ::pread(memory.get(), text.data(), text.size() - 1, static_cast<off_t>(address)) > 0 ? text.data() : "";
}

/// The path in the system call that the thread sleeps in, if it has one.
std::string path_in_call(int process_id, int thread_id) {
  std::ifstream call(fmt::format("/proc/{}/task/{}/syscall", process_id, thread_id));
  int64_t number = -1;
  uint64_t first = 0;
  uint64_t second = 0;
  if (!(call >> number >> std::hex >> first >> second)) return "";
  if (number == SYS_openat || number == SYS_newfstatat || number == SYS_statx) return read_text(process_id, second);
  if (number != SYS_read && number != SYS_pread64) return "";
  std::error_code closed;
  return fs::read_symlink(fmt::format("/proc/{}/fd/{}", process_id, first), closed);
}

std::optional<fs::path> awaited_file(int process_id) {
  for (const int thread : threads_of(process_id)) {
    std::string path = path_in_call(process_id, thread);
    if (path.starts_with('/') && !path.starts_with("/dev/")) return path;
  }
  return std::nullopt;
}

/// In the hub's cache, a model's files are links to blobs that are named by their hash.
fs::path name_in(const fs::path& model, const fs::path& file) {
  std::error_code ignored;
  const fs::path folder = fs::is_directory(model, ignored) ? model : model.parent_path();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (fs::read_symlink(entry.path(), ignored).filename() == file.filename()) return entry.path();
  }
  return file;
}

void tell(std::string_view kind, const std::string& text) {
  write_all(STDOUT_FILENO, fmt::format("{}{}\n", kind, text));
}

}  // namespace

Inspection::Inspection(int process_id, const std::string& model_folder) {
  StreamEnds pipe = make_output_pipe();
  process_.emplace(ChildProcess::Setup{.command = node_command({"inspect", std::to_string(process_id), model_folder}),
                                       .descriptors = {-1, pipe.far.get(), -1},
                                       .dies_with_parent = true});
  output_ = std::move(pipe.near);
}

std::optional<Inspection::Findings> Inspection::findings() {
  if (std::chrono::steady_clock::now() - started_ > kTimeout) process_->kill();
  const bool ended = process_->exit().has_value();
  text_ += read_available(output_);
  if (!ended) return std::nullopt;
  Findings found;
  for (const std::string_view line : split_at(text_, '\n')) {
    if (line.starts_with(kFileLine)) found.awaited_file = line.substr(kFileLine.size());
    if (line.starts_with(kFrameLine)) found.stack.emplace_back(line.substr(kFrameLine.size()));
  }
  return found;
}

// Each finding is told at once, since the next may hang.
int run_inspection(const std::vector<std::string_view>& arguments) {
  const int process_id = arguments.size() == 3 ? std::atoi(std::string(arguments[1]).c_str()) : 0;
  if (process_id <= 0) throw bad_input("Only an agent can inspect a rank.");
  if (const std::optional<fs::path> file = awaited_file(process_id)) {
    tell(kFileLine, *file);
    tell(kFileLine, name_in(arguments[2], *file));
  }
  for (const std::string& frame : read_stack(process_id)) tell(kFrameLine, frame);
  return 0;
}

void allow_inspection() { ::prctl(PR_SET_PTRACER, ::getppid()); }

}  // namespace lockstep
