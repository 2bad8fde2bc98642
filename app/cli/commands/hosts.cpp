#include <fmt/format.h>

#include "app/cli/commands.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/terminal.h"
#include "app/cli/terminal/text_format.h"
#include "app/options/job_arguments.h"
#include "engine/base/units.h"

namespace lockstep::cli {
namespace {

// A variable's value may be a secret.
std::string further_settings(const Host& host) {
  std::vector<std::string> parts;
  if (host.model) parts.push_back("model " + *host.model);
  if (host.interface) parts.push_back("interface " + *host.interface);
  for (const Setting& setting : host.environment) parts.push_back("sets " + setting.name);
  if (!host.wrapper.empty()) parts.push_back(fmt::format("through {}", fmt::join(host.wrapper, " ")));
  if (!host.ssh) parts.emplace_back("no SSH");
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string hosts_table(const std::vector<Host>& hosts) {
  std::vector<std::vector<std::string>> rows{{"Host", "User", "Port", "Slots", ""}};
  for (const Host& host : hosts) {
    rows.push_back({host.name, host.user.value_or("-"), host.port ? std::to_string(*host.port) : "-",
                    host.slots ? format_ranges(*host.slots) : "all", further_settings(host)});
  }
  return format_table(rows, rows.front().size());
}

}  // namespace

void hosts_command(Subcommand& command) {
  auto& file = command.make<std::filesystem::path>();
  auto& filter = command.make<HostFilter>();
  auto& json = command.make<bool>();
  command.text("hostfile", "FILE", "The hostfile", file);
  declare_json_flag(command, json);
  declare_filter_options(command, filter);

  command.run = [&] {
    const std::vector<Host> hosts = apply_filter(load_hostfile(file), filter);
    terminal().print(json ? hosts_json(hosts) + "\n" : hosts_table(hosts));
  };
}

}  // namespace lockstep::cli
