#include "engine/cluster/hostfile/hostfile.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/strings.h"
#include "engine/cluster/hostfile/forwarded_settings.h"
#include "engine/cluster/hostfile/host_names.h"
#include "tests/fuzz/target.h"

namespace lockstep::fuzz {
namespace {

void require_sound(const std::vector<Setting>& settings) {
  for (const Setting& setting : settings) {
    require(!setting.name.empty() && setting.name.find('=') == std::string::npos, "a variable has a name");
    require((setting.name + setting.value).find('\0') == std::string::npos, "a variable fits into an environment");
  }
}

void require_sound(const std::vector<Host>& hosts) {
  constexpr std::string_view kShellText{" \t\n\"'`$;&|<>(){}*?\\\0", 20};
  require(hosts.size() <= kMaxHosts, "the hosts are within the limit");
  for (const Host& host : hosts) {
    for (const std::string& name : {host.name, host.user.value_or("user")}) {
      require(!name.empty() && name.front() != '-', "no name can act as an option");
      require(name.find_first_of(kShellText) == std::string::npos, "no name can act as shell text");
    }
    require(host.port.value_or(1) >= 1 && host.port.value_or(1) <= 65535, "a port is one");
    require(host.ssh || !host.wrapper.empty(), "there is a way to the host");
    if (const std::optional<std::vector<int>>& slots = host.slots) {
      require(!slots->empty() && std::ranges::is_sorted(*slots) && slots->back() < kMaxSlots, "slots are in order");
    }
    require_sound(host.environment);
  }
}

/// A hostfile, and after the byte 0x1E a filter. The whole input is also read as a .deepspeed_env.
const Target kHostfileTarget("hostfile", [](std::string_view input) {
  accepts([&] { require_sound(parse_deepspeed_env(input, "it")); });

  const std::vector<std::string_view> parts = split_at(input, '\x1E');
  const Hostfile file = parse_hostfile(parts.front());
  require(!file.hosts.empty() || !file.problems.empty(), "a file without hosts has a problem");
  require_sound(file.hosts);
  if (parts.size() == 1 || file.hosts.empty()) return;

  const std::string filter(parts[1]);
  const std::optional<int> count = parse_digits(filter);
  for (const HostFilter& options :
       {HostFilter{.include = filter}, {.exclude = filter}, {.num_nodes = count}, {.num_gpus = count}}) {
    accepts([&] {
      const std::vector<Host> kept = apply_filter(file.hosts, options);
      require(!kept.empty(), "a filter leaves a host");
      require_sound(kept);
    });
  }
});

}  // namespace
}  // namespace lockstep::fuzz
