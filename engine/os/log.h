#pragma once

#include <string_view>

/// The log of an agent, a rank or a detached controller, which is its standard error. A line reads
/// "2025-03-14T09:26:53.589Z [warning] text". Any thread may log, and a line that cannot be written is dropped.
namespace lockstep {

void log_info(std::string_view text);
void log_warning(std::string_view text);
void log_error(std::string_view text);

}  // namespace lockstep
