#include "engine/job/daemon/crash_log.h"

#include <array>
#include <csignal>
#include <string>
#include <string_view>
#include <utility>

#include <execinfo.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/os/files.h"
#include "engine/os/unique_fd.h"

namespace lockstep {
namespace {

constexpr size_t kMaxCrashLogBytes = size_t{1} << 20;
constexpr std::array<std::pair<int, std::string_view>, 5> kCrashes{
    {{SIGSEGV, "SIGSEGV"}, {SIGBUS, "SIGBUS"}, {SIGILL, "SIGILL"}, {SIGFPE, "SIGFPE"}, {SIGABRT, "SIGABRT"}}};

// The handler may not allocate, so all that it needs is made beforehand.
std::string log_folder;
std::string log_file;
std::array<void*, 64> stack;

int read_stack() { return ::backtrace(stack.data(), static_cast<int>(stack.size())); }

void write_log(int signal) {
  ::mkdir(log_folder.c_str(), 0700);
  const int out = ::open(log_file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  off_t start = 0;
  ::sendfile(out, STDERR_FILENO, &start, kMaxCrashLogBytes);
  for (const auto& [number, name] : kCrashes) {
    if (number == signal) write_all(out, name);
  }
  write_all(out, " ended Lockstep " LOCKSTEP_VERSION ", at:\n");
  ::backtrace_symbols_fd(stack.data(), read_stack(), out);
  static_cast<void>(std::raise(signal));
}

}  // namespace

void log_crash_to(const std::filesystem::path& file) {
  log_folder = file.parent_path();
  log_file = file;
  if (const UniqueFd errors(::memfd_create("errors", MFD_CLOEXEC)); errors) ::dup2(errors.get(), STDERR_FILENO);
  read_stack();  // The first call loads a library.
  struct sigaction action{};
  action.sa_handler = write_log;
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  for (const auto& [number, name] : kCrashes) ::sigaction(number, &action, nullptr);
}

}  // namespace lockstep
