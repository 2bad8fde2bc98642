#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "engine/agent/agent.h"
#include "engine/agent/inspection/inspection.h"
#include "engine/agent/node_command.h"
#include "engine/agent/private_socket.h"
#include "engine/agent/rank_process.h"
#include "engine/agent/relay.h"
#include "engine/base/files.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/loader.h"

namespace lockstep {
namespace {

std::unique_ptr<Backend> make_backend(const BackendSetup& setup, Recorder& recorder) {
  if (setup.device.kind == DeviceKind::Cpu) return cpu::make_backend(setup, recorder);
  return cuda::make_backend(node_program().parent_path().parent_path() / "lib", setup, recorder);
}

/// For the relay and the agent, which may leave a thread waiting on a stream or a driver.
[[noreturn]] void run_and_exit(void (*role)()) {
  try {
    role();
  } catch (const std::exception& error) {
    write_all(STDERR_FILENO, fmt::format("{}\n", error.what()));
    std::_Exit(static_cast<int>(to_failure(error).kind));
  }
  std::_Exit(0);
}

void serve_as_agent() {
  UniqueFd relay = accept_own_user(UniqueFd(kAgentListenerDescriptor));
  run_agent(std::move(relay), {.cpu = cpu::make_monitor(), .cuda = cuda::make_monitor()});
}

int run(const std::vector<std::string_view>& arguments) {
  const std::string_view role = arguments.empty() ? "" : arguments.front();
  if (role == "relay") run_and_exit(run_relay);
  if (role == "agent") run_and_exit(serve_as_agent);
  if (role == "inspect") return run_inspection(arguments);
  // The number after it is there for ps.
  if (role == "rank") return run_rank_process({make_backend, cpu::connect_plan_channel});
  if (role != "--version") throw bad_input("Usage: lockstep-node relay | agent | rank N\nLockstep starts it for you.");
  fmt::print("lockstep-node {}\n", LOCKSTEP_VERSION);
  return 0;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // A rank's output is a log, and it may be killed at any moment.
  try {
    return lockstep::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return static_cast<int>(lockstep::to_failure(error).kind);
  }
}
