#pragma once

#include <filesystem>

namespace lockstep {

/// For a process that has no terminal. From now on its standard error is kept in memory, and a crash writes that to
/// `file`, with the signal and the stack. Any other end leaves no file. Call it once, before any thread is started.
void log_crash_to(const std::filesystem::path& file);

}  // namespace lockstep
