#include "engine/os/process.h"

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "engine/base/strings.h"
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

std::vector<std::string> environment_with(const ChildProcess::Environment& changes) {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!changes.contains(std::string(split_at(*variable, '=').front()))) variables.emplace_back(*variable);
  }
  for (const auto& [name, value] : changes) {
    if (value) variables.push_back(name + "=" + *value);
  }
  return variables;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// Runs between fork and exec, where another thread may have held any lock, so it only makes system calls. The last of
/// the descriptors is closed by the exec.
bool prepare_child(const ChildProcess::Setup& setup, const std::vector<UniqueFd>& descriptors, pid_t parent) {
  ::setsid();
  if (setup.dies_with_parent) {
    die_with_parent();
    if (::getppid() != parent) return false;
  }
  if (setup.batch_scheduling) {
    const sched_param priority{};
    ::sched_setscheduler(0, SCHED_BATCH, &priority);
  }
  for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  const int count = static_cast<int>(descriptors.size());
  for (int number = 0; number < count; ++number) {
    if (::dup3(descriptors[number].get(), number, number == count - 1 ? O_CLOEXEC : 0) < 0) return false;
  }
  ::closefrom(count);
  return true;
}

}  // namespace

ChildProcess::ChildProcess(const Setup& setup) : kills_leftovers_(setup.dies_with_parent) {
  std::vector<std::string> words = setup.command;
  std::vector<std::string> variables = environment_with(setup.environment);
  const std::vector<char*> arguments = null_terminated(words);
  const std::vector<char*> environment = null_terminated(variables);

  // A successful exec closes this stream; a failed one sends errno through it.
  StreamEnds outcome = make_socket_pair();
  const int outcome_number = static_cast<int>(setup.descriptors.size());
  std::vector<UniqueFd> descriptors(outcome_number + 1);
  for (int i = 0; i <= outcome_number; ++i) {
    descriptors[i] = copy_above(i < outcome_number ? setup.descriptors[i] : outcome.far.get(), outcome_number + 1);
  }
  outcome.far.reset();

  const pid_t parent = ::getpid();
  id_ = ::fork();
  if (id_ < 0) throw system_error("Cannot start {}", words.front());
  if (id_ == 0) {
    if (!prepare_child(setup, descriptors, parent)) ::_exit(126);
    ::execvpe(arguments.front(), arguments.data(), environment.data());
    const int cause = errno;
    ::_exit(::write(outcome_number, &cause, sizeof cause) < 0 ? 126 : 127);
  }
  descriptors.clear();
  int cause = 0;
  if (TEMP_FAILURE_RETRY(::read(outcome.near.get(), &cause, sizeof cause)) > 0) {
    ::waitpid(id_, nullptr, 0);
    errno = cause;
    throw system_error("Cannot start {}", words.front());
  }
}

std::optional<ExitStatus> ChildProcess::exit(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!exit_) {
    // It stays a zombie for the moment, so that its id cannot pass to a stranger before its group is killed.
    siginfo_t end{};
    if (::waitid(P_PID, id_, &end, WEXITED | WNOHANG | WNOWAIT) != 0) {
      exit_ = ExitStatus{.code = 0};  // Linux keeps no status for a parent that was started with SIGCHLD ignored.
    } else if (end.si_pid == id_) {
      if (kills_leftovers_) kill();
      ::waitpid(id_, nullptr, 0);
      exit_ = end.si_code == CLD_EXITED ? ExitStatus{.code = end.si_status} : ExitStatus{.signal = end.si_status};
    } else if (std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(1ms);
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
