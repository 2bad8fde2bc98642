#include "engine/cluster/agent/process.h"

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "engine/os/stream_ends.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

/// A copy numbered `lowest` or above, where the child's own numbering cannot overwrite it.
UniqueFd copy_above(int descriptor, int lowest) {
  const UniqueFd nothing(descriptor < 0 ? ::open("/dev/null", O_RDWR | O_CLOEXEC) : -1);
  UniqueFd copy(::fcntl(descriptor < 0 ? nothing.get() : descriptor, F_DUPFD_CLOEXEC, lowest));
  if (!copy) throw system_error("Cannot hand a descriptor to a new process");
  return copy;
}

/// Runs between fork and exec, where another thread may have held any lock: system calls only. Returns on failure.
void become(const ChildProcess::Setup& setup, const std::vector<char*>& arguments,
            const std::vector<UniqueFd>& descriptors, pid_t parent) {
  ::setsid();
  if (setup.dies_with_parent) {
    die_with_parent();
    if (::getppid() != parent) return;
  }
  if (setup.batch_scheduling) {
    const sched_param priority{};
    ::sched_setscheduler(0, SCHED_BATCH, &priority);
  }
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  for (const int ignored_here : {SIGINT, SIGCHLD}) std::signal(ignored_here, SIG_DFL);
  for (int number = 0; number < std::ssize(descriptors); ++number) {
    if (::dup2(descriptors[number].get(), number) < 0) return;
  }
  ::execvp(arguments.front(), arguments.data());
}

}  // namespace

ChildProcess::ChildProcess(const Setup& setup) {
  std::vector<std::string> words = setup.command;
  std::vector<char*> arguments(words.size() + 1, nullptr);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  const int first_free = static_cast<int>(setup.descriptors.size());
  std::vector<UniqueFd> descriptors(first_free);
  for (int i = 0; i < first_free; ++i) descriptors[i] = copy_above(setup.descriptors[i], first_free);

  // A successful exec closes this stream; a failed one sends errno through it.
  StreamEnds outcome = make_socket_pair();
  outcome.far = copy_above(outcome.far.get(), first_free);

  const pid_t parent = ::getpid();
  id_ = ::fork();
  if (id_ < 0) throw system_error("Cannot start {}", words.front());
  if (id_ == 0) {
    become(setup, arguments, descriptors, parent);
    const int cause = errno;
    ::_exit(::write(outcome.far.get(), &cause, sizeof cause) < 0 ? 126 : 127);
  }
  outcome.far.reset();
  int cause = 0;
  if (TEMP_FAILURE_RETRY(::read(outcome.near.get(), &cause, sizeof cause)) > 0) {
    ::waitpid(id_, nullptr, 0);
    errno = cause;
    throw system_error("Cannot start {}", words.front());
  }
}

std::optional<ProcessExit> ChildProcess::exit(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!exit_) {
    // It stays a zombie for the moment, so that its id cannot pass to a stranger before its group is killed.
    siginfo_t end{};
    if (::waitid(P_PID, id_, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && end.si_pid == id_) {
      kill();
      ::waitpid(id_, nullptr, 0);
      exit_ = end.si_code == CLD_EXITED ? ProcessExit{.code = end.si_status} : ProcessExit{.signal = end.si_status};
    } else if (std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(5ms);
    } else {
      break;
    }
  }
  return exit_;
}

void ChildProcess::kill() const {
  if (!exit_) ::kill(-id_, SIGKILL);
}

std::optional<ProcessActivity> read_activity(int process_id) {
  std::string line;
  if (!std::getline(std::ifstream(fmt::format("/proc/{}/stat", process_id)), line)) return std::nullopt;
  // "pid (name) state", ten more fields, then the user and system times. The name may hold anything.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  char state = 0;
  fields >> state;
  std::string skipped;
  for (int i = 0; i < 10; ++i) fields >> skipped;
  double user_ticks = 0;
  double system_ticks = 0;
  if (!(fields >> user_ticks >> system_ticks)) return std::nullopt;
  return ProcessActivity{state == 'T' || state == 't',
                         (user_ticks + system_ticks) / static_cast<double>(::sysconf(_SC_CLK_TCK))};
}

void die_with_parent() { ::prctl(PR_SET_PDEATHSIG, SIGKILL); }

}  // namespace lockstep
