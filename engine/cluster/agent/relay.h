#pragma once

#include <string>

namespace lockstep {

/// `lockstep-node relay`: starts an agent, and copies bytes between it and standard input and output until either
/// side ends. Throws if the agent failed. A thread may still be waiting for input afterwards, so end with _Exit.
void run_relay();

/// `lockstep-node relay SOCKET`: the same for an agent that is running, after the network has dropped.
void resume_relay(const std::string& socket);

}  // namespace lockstep
