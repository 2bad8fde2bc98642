#include "engine/cluster/ssh/ssh_config.h"

#include <map>

#include <pwd.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/cluster/hostfile/host_names.h"
#include "engine/os/files.h"
#include "engine/os/folders.h"
#include "engine/os/subprocess.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxConfigBytes = size_t{16} << 20;

// Settings by their lower-case names, as `ssh -G` prints them. One that it repeats has a line for each value.
using Config = std::map<std::string, std::string>;

std::vector<std::string> ssh_with(const std::optional<fs::path>& config_file) {
  if (!config_file) return {"ssh"};
  return {"ssh", "-F", config_file->string()};
}

void add_destination(std::vector<std::string>& arguments, const Host& host) {
  if (host.user) arguments.insert(arguments.end(), {"-l", *host.user});
  if (host.port) arguments.insert(arguments.end(), {"-p", std::to_string(*host.port)});
  arguments.push_back(host.name);
}

Config ask_openssh(const Host& host, const std::optional<fs::path>& config_file, const Cancellation& cancel) {
  std::vector<std::string> arguments = ssh_with(config_file);
  arguments.emplace_back("-G");
  add_destination(arguments, host);
  const CommandOutput answer = run_program(arguments, cancel);
  if (!answer.ending || !answer.ending->succeeded) {
    throw bad_input("The SSH config cannot be used for {}: {}", host.name,
                    replace_all(replace_all(trim_blanks(answer.errors), "\r", ""), "\n", "; "));
  }
  Config config;
  for (const std::string_view line : split_at(answer.out, '\n')) {
    const size_t space = line.find(' ');
    if (space == std::string_view::npos) continue;
    std::string& values = config[std::string(line.substr(0, space))];
    values.append(values.empty() ? "" : "\n").append(line.substr(space + 1));
  }
  return config;
}

std::string local_user() {
  std::vector<char> buffer(16384);
  passwd entry{};
  passwd* found = nullptr;
  ::getpwuid_r(::getuid(), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? entry.pw_name : environment_variable("USER").value_or("");
}

// Fills in the % tokens of ssh_config(5).
std::string expand_tokens(std::string_view text, const SshTarget& target) {
  const std::map<char, std::string> tokens{{'%', "%"},
                                           {'d', home_folder().string()},
                                           {'h', target.host_name},
                                           {'i', std::to_string(::getuid())},
                                           {'k', target.host_key_alias.value_or(target.alias)},
                                           {'n', target.alias},
                                           {'p', std::to_string(target.port)},
                                           {'r', target.user},
                                           {'u', local_user()}};
  std::string expanded;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '%' && at + 1 < text.size() && tokens.contains(text[at + 1])) {
      expanded += tokens.at(text[++at]);
    } else {
      expanded += text[at];
    }
  }
  return expanded;
}

fs::path expand_path(std::string_view text, const SshTarget& target) {
  const std::string path = expand_tokens(text, target);
  return path.starts_with("~/") ? home_folder() / path.substr(2) : fs::path(path);
}

// `ssh -G` joins paths with spaces and does not quote them, so a new one is told by how it starts.
std::vector<fs::path> expand_paths(std::string_view list, const SshTarget& target) {
  const std::string lines = replace_all(replace_all(list, " /", "\n/"), " ~", "\n~");
  std::vector<fs::path> paths;
  for (const std::string_view path : split_at(lines, '\n')) {
    if (!path.empty() && path != "none") paths.push_back(expand_path(path, target));
  }
  return paths;
}

std::optional<fs::path> agent_socket(const std::string& setting, const SshTarget& target) {
  if (setting == "none") return std::nullopt;
  if (setting.empty() || setting == "SSH_AUTH_SOCK") return environment_variable("SSH_AUTH_SOCK");
  if (setting.starts_with('$')) return environment_variable(setting.c_str() + 1);
  return expand_path(setting, target);
}

// Reads "[user@]host[:port]".
Host parse_jump_host(std::string_view text) {
  Host hop;
  if (const size_t at = text.rfind('@'); at != std::string_view::npos) {
    hop.user = text.substr(0, at);
    text.remove_prefix(at + 1);
  }
  if (const size_t colon = text.rfind(':'); colon != std::string_view::npos && !text.ends_with(']')) {
    hop.port = parse_digits(text.substr(colon + 1));
    text = text.substr(0, colon);
  }
  hop.name = text.starts_with('[') ? text.substr(1, text.size() - 2) : text;
  return hop;
}

// OpenSSH makes the jumps, so all that works for the user's own logins to a jump host, such as a shared connection
// that passed a second factor, works here. It must not become such a connection itself, since it ends with ours.
std::vector<std::string> jump_command(const std::string& hops, const SshTarget& target,
                                      const std::optional<fs::path>& config_file) {
  std::vector<std::string> arguments = ssh_with(config_file);
  arguments.insert(arguments.end(), {"-o", "BatchMode=yes", "-o", "ControlMaster=no", "-W",
                                     fmt::format("[{}]:{}", target.host_name, target.port)});
  const size_t comma = hops.rfind(',');
  if (comma != std::string::npos) arguments.insert(arguments.end(), {"-J", hops.substr(0, comma)});
  add_destination(arguments, parse_jump_host(expand_tokens(split_at(hops, ',').back(), target)));
  return arguments;
}

NewKeyPolicy new_key_policy(std::string_view strictness) {
  if (strictness == "false" || strictness == "no" || strictness == "accept-new") return NewKeyPolicy::Accept;
  return strictness == "true" || strictness == "yes" ? NewKeyPolicy::Refuse : NewKeyPolicy::Ask;
}

std::string typed_command(const Host& host, const std::optional<fs::path>& config_file) {
  std::vector<std::string> words = ssh_with(config_file);
  add_destination(words, host);
  std::string command;
  for (const std::string& word : words) {
    command += word.find(' ') == std::string::npos ? fmt::format(" {}", word) : fmt::format(" '{}'", word);
  }
  return command.substr(1);
}

}  // namespace

SshTarget resolve_ssh_target(const Host& host, const std::optional<fs::path>& config_file, const Cancellation& cancel) {
  check_host_name(host.name);
  if (host.user) check_user_name(*host.user);
  if (config_file) read_file(*config_file, kMaxConfigBytes);  // ssh would read one of any length.
  if (!find_in_path("ssh")) {
    throw environment_error("Cannot read the SSH config for {}: there is no ssh in PATH. Install OpenSSH's client.",
                            host.name);
  }
  Config config = ask_openssh(host, config_file, cancel);

  SshTarget target{.alias = host.name,
                   .ssh_command = typed_command(host, config_file),
                   .host_name = config["hostname"],
                   .port = parse_digits(config["port"]).value_or(22),
                   .user = config["user"],
                   .identities_only = config["identitiesonly"] == "yes",
                   .may_prompt = config["batchmode"] != "yes",
                   .tries_password = config["passwordauthentication"] != "no",
                   .tries_keyboard = config["kbdinteractiveauthentication"] != "no",
                   .new_keys = new_key_policy(config["stricthostkeychecking"])};
  if (const int seconds = parse_digits(config["connecttimeout"]).value_or(0); seconds > 0) {
    target.connect_timeout = std::chrono::seconds(seconds);
  }
  if (const std::string alias = config["hostkeyalias"]; !alias.empty()) target.host_key_alias = alias;
  for (const std::string_view file : split_at(config["identityfile"], '\n')) {
    if (!file.empty()) target.identity_files.push_back(expand_path(file, target));
  }
  target.agent_socket = agent_socket(config["identityagent"], target);
  target.user_known_hosts = expand_paths(config["userknownhostsfile"], target);
  target.global_known_hosts = expand_paths(config["globalknownhostsfile"], target);

  if (const std::string hops = config["proxyjump"]; !hops.empty() && hops != "none") {
    target.proxy = jump_command(hops, target, config_file);
  } else if (const std::string command = config["proxycommand"]; !command.empty() && command != "none") {
    target.proxy = {"/bin/sh", "-c", "exec " + expand_tokens(command, target)};
  }
  return target;
}

}  // namespace lockstep
