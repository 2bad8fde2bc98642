#include "engine/os/subprocess.h"

#include <array>
#include <csignal>
#include <thread>

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "engine/base/error.h"
#include "engine/base/files.h"
#include "engine/base/strings.h"
#include "engine/os/stream_ends.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr auto kExitTimeout = 2s;
constexpr auto kHelperTimeout = 60s;

std::vector<std::string> environment_with(const std::map<std::string, std::optional<std::string>>& changes) {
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

// The program inherits the three streams and nothing else: no other descriptor, and no blocked or ignored signal.
pid_t spawn(std::vector<std::string> arguments, std::vector<std::string> environment, std::array<int, 3> streams) {
  const std::vector<char*> argument_list = null_terminated(arguments);
  const std::vector<char*> environment_list = null_terminated(environment);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (int target = 0; target < 3; ++target) ::posix_spawn_file_actions_adddup2(&actions, streams[target], target);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, 3);

  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t id = -1;
  const int failure =
      ::posix_spawnp(&id, argument_list.front(), &actions, &attributes, argument_list.data(), environment_list.data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (failure == 0) return id;
  errno = failure;
  throw system_error("Cannot start {}", arguments.front());
}

// Reads up to a pipe's capacity, and closes the pipe at its end.
void read_some(UniqueFd& pipe, std::string& text) {
  if (!pipe) return;
  std::array<char, 65536> chunk;
  const ssize_t count = ::read(pipe.get(), chunk.data(), chunk.size());
  if (count > 0) {
    text.append(chunk.data(), count);
  } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
    pipe.reset();
  }
}

CommandEnding ending_of(int status) {
  if (WIFSIGNALED(status)) return {false, fmt::format("was ended by signal {}", WTERMSIG(status))};
  return {WEXITSTATUS(status) == 0, fmt::format("exited with code {}", WEXITSTATUS(status))};
}

int kill_and_reap(pid_t id) {
  int status = 0;
  ::kill(-id, SIGKILL);
  while (::waitpid(id, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

}  // namespace

Subprocess::Subprocess(std::vector<std::string> arguments, const SubprocessOptions& options)
    : uses_socket_(options.socket >= 0) {
  // The input is a socket, because only send() can be told to raise no SIGPIPE.
  auto [input, its_input] = make_socket_pair();
  auto [out, its_out] = make_output_pipe();
  auto [errors, its_errors] = make_output_pipe();
  id_ = spawn(std::move(arguments), environment_with(options.environment),
              uses_socket_ ? std::array{options.socket, options.socket, its_errors.get()}
                           : std::array{its_input.get(), its_out.get(), its_errors.get()});
  input_ = std::move(input);
  out_ = std::move(out);
  errors_ = std::move(errors);
}

Subprocess::~Subprocess() {
  if (id_ > 0) kill_and_reap(id_);
}

size_t Subprocess::write_some(std::string_view bytes) {
  const ssize_t count = ::send(input_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  // Bytes for a program that reads no more are dropped: its end is reported through its output.
  const size_t sent = count >= 0 ? count : (errno == EAGAIN ? 0 : bytes.size());
  input_is_full_ = sent < bytes.size();
  return sent;
}

void Subprocess::end_input() { input_.reset(); }

bool Subprocess::wait(int interrupt, const Deadline& deadline) {
  if (output().ending) return true;
  std::array<pollfd, 4> watched{{{out_.get(), POLLIN},
                                 {errors_.get(), POLLIN},
                                 {input_is_full_ ? input_.get() : -1, POLLOUT},
                                 {interrupt, POLLIN}}};
  if (!poll_until(watched, deadline)) return false;
  if (watched[0].revents != 0) read_some(out_, output().out);
  if (watched[1].revents != 0) read_some(errors_, output().errors);
  if (!(uses_socket_ ? errors_ : out_)) reap();
  return true;
}

// A program closes its output an instant before it can be reaped.
void Subprocess::reap() {
  const Deadline deadline = deadline_in(kExitTimeout);
  int status = 0;
  while (::waitpid(id_, &status, WNOHANG) == 0) {
    if (has_passed(deadline)) {
      status = kill_and_reap(id_);
      break;
    }
    std::this_thread::sleep_for(1ms);
  }
  id_ = -1;
  read_some(errors_, output().errors);
  output().ending = ending_of(status);
}

const CommandOutput& Subprocess::finish(const Deadline& deadline, const Cancellation& cancel) {
  end_input();
  while (!output().ending && !has_passed(deadline)) {
    cancel.check();
    wait(cancel.descriptor(), deadline);
  }
  return output();
}

CommandOutput run_program(const std::vector<std::string>& arguments, const Cancellation& cancel) {
  Subprocess program(arguments);
  const CommandOutput& output = program.finish(deadline_in(kHelperTimeout), cancel);
  if (!output.ending) throw environment_error("{} did not end within {} s.", arguments.front(), kHelperTimeout.count());
  return output;
}

std::optional<std::filesystem::path> find_in_path(std::string_view name) {
  const std::string folders = environment_variable("PATH").value_or("/usr/bin:/bin");
  for (const std::string_view folder : split_at(folders, ':')) {
    std::filesystem::path candidate = std::filesystem::path(folder) / name;
    if (candidate.is_absolute() && ::access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return std::nullopt;
}

}  // namespace lockstep
