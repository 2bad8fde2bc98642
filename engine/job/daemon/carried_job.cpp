#include "engine/job/daemon/carried_job.h"

#include "engine/base/secrets.h"
#include "engine/base/strings.h"
#include "engine/cluster/hostfile/forwarded_settings.h"
#include "engine/cluster/ssh/ssh_config.h"
#include "engine/inference/checkpoint/model_path.h"
#include "engine/job/launch/placement.h"
#include "engine/os/files.h"
#include "engine/os/folders.h"
#include "engine/os/subprocess.h"
#include "engine/serving/http/access.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// As an argument in an SSH config.
std::string config_word(std::string_view text) {
  return fmt::format(R"("{}")", replace_all(replace_all(text, "\\", "\\\\"), "\"", "\\\""));
}

/// The same, for a keyword that takes % tokens.
std::string config_path(const fs::path& path) { return config_word(replace_all(path.native(), "%", "%%")); }

/// Only the key's name goes along. It is of use where homes are shared, or laid out alike.
fs::path name_on_host(const fs::path& key) {
  const fs::path within_home = key.lexically_relative(home_folder());
  return within_home.empty() || *within_home.begin() == ".." ? key : "~" / within_home;
}

bool is_same_machine(const Host& one, const Host& other) {
  return one.name == other.name && one.user == other.user && one.port == other.port && one.wrapper == other.wrapper;
}

/// A tunnel that starts on this computer.
bool leads_through_loopback(const SshTarget& target) { return !target.has_proxy && is_loopback(target.host_name); }

std::string config_block(const SshTarget& target) {
  std::string block = fmt::format("Host {}\n  HostName {}\n  Port {}\n  User {}\n", target.alias,
                                  config_path(target.host_name), target.port, config_word(target.user));
  if (target.host_key_alias) block += fmt::format("  HostKeyAlias {}\n", config_word(*target.host_key_alias));
  if (target.new_keys != NewKeyPolicy::Ask) {
    block +=
        fmt::format("  StrictHostKeyChecking {}\n", target.new_keys == NewKeyPolicy::Accept ? "accept-new" : "yes");
  }
  if (!target.may_prompt) block += "  BatchMode yes\n";
  for (const fs::path& key : target.identity_files) {
    block += fmt::format("  IdentityFile {}\n", config_word(name_on_host(key).native()));
  }
  return block;
}

/// The lines of the known hosts that concern it. Without OpenSSH there are none, and the user is asked again.
std::string known_keys(const SshTarget& target) {
  if (!find_in_path("ssh-keygen")) return "";
  const std::string name = target.host_key_alias.value_or(
      target.port == 22 ? target.host_name : fmt::format("[{}]:{}", target.host_name, target.port));
  std::string lines;
  for (const auto& files : {target.user_known_hosts, target.global_known_hosts}) {
    for (const fs::path& file : files) {
      if (std::error_code absent; !fs::is_regular_file(file, absent)) continue;
      lines += run_program({"ssh-keygen", "-q", "-F", name, "-f", file}).out;
    }
  }
  return lines;
}

}  // namespace

CarriedSsh carry_to_host(const Host& controller, JobOptions& options) {
  for (std::string* name : {&options.model, &options.lora, &options.draft_model}) {
    if (is_model_path(*name)) *name = fs::absolute(*name);
  }
  read_hosts(options);
  const std::optional<fs::path>& config = options.ssh_config;
  const Cancellation never;
  const bool shares_loopback =
      !needs_ssh(controller) || leads_through_loopback(resolve_ssh_target(controller, config, never));
  CarriedSsh carried;
  for (Host& host : options.hosts) {
    if (!options.hostfile) {
      host = {.name = controller.name,
              .slots = host.slots,
              .environment = portable_settings(own_environment()),
              .ssh = false};
    } else if (is_same_machine(host, controller)) {
      host.ssh = false;
      host.wrapper.clear();
    } else if (!needs_ssh(host) && (host.wrapper.empty() || host.name == "localhost")) {
      throw bad_input(
          "{}, line {}: {} stands for this computer, and would be another machine for a controller on {}. Give it a "
          "name by which {} can reach it, or leave it out with --exclude.",
          options.hostfile->string(), host.line, host.name, controller.name, controller.name);
    }
    if (!needs_ssh(host)) continue;
    const SshTarget target = resolve_ssh_target(host, config, never);
    if (leads_through_loopback(target) && !shares_loopback) continue;  // The host must know its own way there.
    carried.config += config_block(target);
    carried.known_hosts += known_keys(target);
  }
  return carried;
}

fs::path install_carried_ssh(const CarriedSsh& carried, const fs::path& folder) {
  const fs::path own = home_folder() / ".ssh";
  std::string config = fmt::format("Include {}\n{}Host *\n", config_word((own / "config").native()), carried.config);
  for (const char* key : {"id_ed25519", "id_ecdsa", "id_rsa"}) {
    config += fmt::format("  IdentityFile {}\n", config_path(own / key));
  }
  config += fmt::format("  UserKnownHostsFile {} {}\n  Include /etc/ssh/ssh_config\n", config_path(own / "known_hosts"),
                        config_path(folder / "known_hosts"));
  write_file_atomically(folder / "known_hosts", carried.known_hosts);
  write_file_atomically(folder / "ssh_config", config);
  return folder / "ssh_config";
}

}  // namespace lockstep
