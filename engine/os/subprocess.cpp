#include "engine/os/subprocess.h"

#include <array>
#include <csignal>

#include <sys/socket.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/os/files.h"
#include "engine/os/stream_ends.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr auto kExitTimeout = 2s;
constexpr auto kHelperTimeout = 60s;

CommandEnding ending_of(const ExitStatus& status) {
  if (status.signal) return {false, fmt::format("was ended by signal {}", *status.signal)};
  return {status.code == 0, fmt::format("exited with code {}", status.code.value_or(0))};
}

}  // namespace

Subprocess::Subprocess(std::vector<std::string> arguments, const SubprocessOptions& options) {
  // The input is a socket, because only send() can be told to raise no SIGPIPE.
  auto [input, its_input] = make_socket_pair();
  auto [out, its_out] = make_output_pipe();
  auto [errors, its_errors] = make_output_pipe();
  process_.emplace(ChildProcess::Setup{.command = std::move(arguments),
                                       .descriptors = {its_input.get(), its_out.get(), its_errors.get()},
                                       .environment = options.environment});
  input_ = std::move(input);
  out_ = std::move(out);
  errors_ = std::move(errors);
}

Subprocess::~Subprocess() {
  process_->kill();
  process_->exit(kExitTimeout);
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
  if (watched[0].revents != 0) output().out += read_available(out_);
  if (watched[1].revents != 0) output().errors += read_available(errors_);
  if (!out_) reap();
  return true;
}

// A program closes its output an instant before it can be reaped.
void Subprocess::reap() {
  if (!process_->exit(kExitTimeout)) process_->kill();
  output().errors += read_available(errors_);
  output().ending = ending_of(process_->exit(kExitTimeout).value_or(ExitStatus{.signal = SIGKILL}));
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
