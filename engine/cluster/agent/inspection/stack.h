#pragma once

#include <string>
#include <vector>

namespace lockstep {

/// The functions in which another process's main thread is, innermost first; none where it may not be traced. The
/// thread is held for a few milliseconds, and a stopped process stays stopped. It waits without limit for a thread that
/// is stuck in the kernel, and the caller must not be the process's parent, whose own waiting it would disturb.
std::vector<std::string> read_stack(int process_id);

}  // namespace lockstep
