#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>

#include "engine/cluster/agent/agent.h"
#include "engine/cluster/agent/inspection/inspection.h"
#include "engine/cluster/agent/rank_process.h"
#include "engine/cluster/agent/relay.h"
#include "engine/cluster/agent/survey/gpu_libraries.h"
#include "engine/cluster/protocol/node_command.h"
#include "engine/os/files.h"
#include "engine/os/private_socket.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/loader.h"

namespace lockstep {
namespace {

std::unique_ptr<Backend> make_backend(const BackendSetup& setup, Recorder& recorder) {
  if (setup.device.kind == DeviceKind::Cpu) return cpu::make_backend(setup, recorder);
  return cuda::make_backend(library_folder(), setup, recorder);
}

/// For the roles that may leave a thread waiting on a stream or a driver.
[[noreturn]] void run_and_exit(const std::function<void()>& role) {
  try {
    role();
  } catch (const std::exception& error) {
    write_all(STDERR_FILENO, fmt::format("{}\n", error.what()));
    std::_Exit(static_cast<int>(to_failure(error).kind));
  }
  std::_Exit(0);
}

void serve_as_agent() {
  UniqueFd listener = adopt_listener(kAgentListenerDescriptor);
  UniqueFd relay = accept_own_user(listener);
  if (!relay) throw environment_error("The agent has no relay to serve.");
  run_agent(std::move(relay), std::move(listener),
            {cpu::make_monitor(), cuda::make_monitor(), cuda::describe_driver,
             [] { return cuda::list_backends(library_folder()); }});
}

int run(const std::vector<std::string_view>& arguments) {
  const std::string_view role = arguments.empty() ? "" : arguments.front();
  const std::string subject(arguments.size() > 1 ? arguments[1] : "");
  if (role == "library") run_and_exit([&] { print_library(subject); });
  if (role == "relay" && !subject.empty()) run_and_exit([&] { resume_relay(subject); });
  if (role == "relay") run_and_exit(run_relay);
  if (role == "agent") run_and_exit(serve_as_agent);
  if (role == "inspect") return run_inspection(arguments);
  // The number after it is there for ps.
  if (role == "rank") return run_rank_process({make_backend});
  if (role != "--version")
    throw bad_input("Usage: lockstep-node relay [SOCKET] | agent | rank N | library FILE\nLockstep starts it for you.");
  fmt::print("lockstep-node {}\n", LOCKSTEP_VERSION);
  return 0;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);             // A limit on the size of files is reported like a full disk.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // A rank's output is a log, and it may be killed at any moment.
  try {
    return lockstep::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return static_cast<int>(lockstep::to_failure(error).kind);
  }
}
