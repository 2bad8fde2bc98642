#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

inline constexpr int kMaxHosts = 4096;
inline constexpr int kMaxSlots = 256;

bool is_ipv6_address(std::string_view text);

/// The names of a Slurm pattern such as "rack[1-2]-gpu[01-04,07]". A name without brackets gives itself.
std::vector<std::string> expand_host_ranges(std::string_view pattern);

/// Names reach `ssh` as arguments, and a ProxyCommand as shell text. One that could mean something else there is bad
/// input.
void check_host_name(std::string_view name);
void check_user_name(std::string_view name);

}  // namespace lockstep
