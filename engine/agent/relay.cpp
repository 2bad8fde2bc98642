#include "engine/agent/relay.h"

#include <array>
#include <csignal>
#include <memory>
#include <thread>

#include <sys/socket.h>

#include "engine/agent/node_command.h"
#include "engine/agent/private_socket.h"
#include "engine/agent/process.h"
#include "engine/base/files.h"
#include "engine/base/queue.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

/// An agent that takes longer to end, once its channel has closed, is frozen. Killing it kills its ranks.
constexpr auto kAgentPatience = 3s;

void copy_bytes(int source, int target) {
  std::array<char, 65536> chunk{};
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(source, chunk.data(), chunk.size()));
    if (count <= 0 || !write_all(target, {chunk.data(), static_cast<size_t>(count)})) return;
  }
}

enum class Direction : uint8_t { ToAgent, FromAgent };

struct Line {
  UniqueFd socket;
  Queue<Direction> ended;
};

}  // namespace

void run_relay() {
  std::signal(SIGINT, SIG_IGN);  // Ctrl-C is for the controller, which then stops the job in good order.
  std::signal(SIGCHLD, SIG_DFL);
  UniqueFd listener = listen_privately();
  const auto line = std::make_shared<Line>();
  line->socket = connect_to(listener);
  ChildProcess agent({.command = node_command({"agent"}), .descriptors = {-1, -1, STDERR_FILENO, listener.get()}});
  listener.reset();

  std::thread([line] {
    copy_bytes(STDIN_FILENO, line->socket.get());
    line->ended.push(Direction::ToAgent);
  }).detach();
  std::thread([line] {
    copy_bytes(line->socket.get(), STDOUT_FILENO);
    line->ended.push(Direction::FromAgent);
  }).detach();

  std::optional<Direction> first;
  while (!first) first = line->ended.pop(1h);
  ::shutdown(line->socket.get(), SHUT_WR);
  const std::optional<ProcessExit> exit = agent.exit(kAgentPatience);
  if (!exit) {
    agent.kill();
    agent.exit(kAgentPatience);
    throw environment_error("The agent did not end, and was killed.");
  }
  if (first == Direction::ToAgent) line->ended.pop(kAgentPatience);  // Its last words are still on their way.
  if (exit->signal) throw environment_error("The agent was ended by signal {}.", *exit->signal);
  if (exit->code != 0) throw environment_error("The agent ended with code {}.", exit->code.value_or(0));
}

}  // namespace lockstep
