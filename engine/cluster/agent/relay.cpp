#include "engine/cluster/agent/relay.h"

#include <array>
#include <csignal>
#include <memory>
#include <thread>

#include <poll.h>
#include <sys/socket.h>

#include "engine/base/queue.h"
#include "engine/cluster/protocol/node_command.h"
#include "engine/os/private_socket.h"
#include "engine/os/process.h"
#include "engine/os/stream_ends.h"
#include "engine/os/waiting.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

/// An agent that takes longer to end, once its channel has closed, is frozen. Killing it kills its ranks.
constexpr auto kAgentTimeout = 3s;

enum class Direction : uint8_t { ToAgent, FromAgent };

struct Line {
  UniqueFd socket;
  Queue<Direction> ended;
};

bool hangs_up(const UniqueFd& socket, std::chrono::milliseconds timeout) {
  std::array<pollfd, 1> watched{{{socket.get(), POLLRDHUP, 0}}};
  return poll_until(watched, deadline_in(timeout));
}

/// Copies until either side ends. Returns false if the agent then does not hang up.
bool carry(UniqueFd socket) {
  std::signal(SIGINT, SIG_IGN);  // Ctrl-C is for the controller, which then stops the job in good order.
  const auto line = std::make_shared<Line>();
  line->socket = std::move(socket);
  std::thread([line] {
    copy_bytes(STDIN_FILENO, line->socket.get());
    line->ended.push(Direction::ToAgent);
  }).detach();
  std::thread([line] {
    copy_bytes(line->socket.get(), STDOUT_FILENO);
    line->ended.push(Direction::FromAgent);
  }).detach();

  // Behind a network that is down, both threads may wait for ever.
  std::optional<Direction> first;
  while (!first && !hangs_up(line->socket, 0ms)) first = line->ended.pop(1s);
  ::shutdown(line->socket.get(), SHUT_WR);
  if (!hangs_up(line->socket, kAgentTimeout)) return false;
  if (first != Direction::FromAgent) line->ended.pop(kAgentTimeout);  // Its last words are still on their way.
  return true;
}

Error killed_agent() { return environment_error("The agent did not end, and was killed."); }

}  // namespace

void resume_relay(const std::string& socket) {
  UniqueFd connection = connect_privately(socket);
  const int agent = peer_process(connection);
  if (carry(std::move(connection))) return;
  if (agent > 0) ::kill(agent, SIGKILL);
  throw killed_agent();
}

void run_relay() {
  std::signal(SIGCHLD, SIG_DFL);
  UniqueFd listener = listen_privately("lockstep-agent-" + random_token());
  UniqueFd connection = connect_privately(name_of(listener));
  ChildProcess agent({.command = node_command({"agent"}), .descriptors = {-1, -1, STDERR_FILENO, listener.get()}});
  listener.reset();
  if (!carry(std::move(connection))) {
    agent.kill();
    agent.exit(kAgentTimeout);
    throw killed_agent();
  }
  const std::optional<ExitStatus> exit = agent.exit(kAgentTimeout);
  if (!exit) return agent.release();  // Another relay has taken over.
  if (exit->signal) throw environment_error("The agent was ended by signal {}.", *exit->signal);
  if (exit->code != 0) throw environment_error("The agent ended with code {}.", exit->code.value_or(0));
}

}  // namespace lockstep
