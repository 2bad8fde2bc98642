#pragma once

namespace lockstep {

/// `lockstep-node relay`: starts an agent, and copies bytes between it and standard input and output until either
/// side ends. Throws if the agent failed. A thread may still be waiting for input afterwards, so end with _Exit.
void run_relay();

}  // namespace lockstep
