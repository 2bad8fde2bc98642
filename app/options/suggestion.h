#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lockstep {

/// Which of `names` was meant by a command or option that does not exist: the one that does the job of vLLM's option
/// of that name, or the only one that starts so, or the nearest by a slip or two.
std::optional<std::string> suggest_name(std::string_view typed, std::span<const std::string> names);

}  // namespace lockstep
