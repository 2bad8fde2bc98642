#include "engine/cluster/ssh/ssh_config.h"

#include <algorithm>
#include <array>
#include <map>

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

// An SshTarget holds these.
constexpr std::string_view kTargetSettings =
    "batchmode connecttimeout globalknownhostsfile host hostkeyalias hostname identitiesonly identityagent "
    "identityfile port stricthostkeychecking user userknownhostsfile";

// These have no bearing on a login with a key to a known host.
constexpr std::string_view kUnrelatedSettings =
    "addkeystoagent compression controlmaster controlpath controlpersist dynamicforward escapechar "
    "exitonforwardfailure forwardagent forwardx11 forwardx11timeout forwardx11trusted gssapiauthentication "
    "gssapidelegatecredentials hashknownhosts ignoreunknown kbdinteractiveauthentication localcommand localforward "
    "loglevel numberofpasswordprompts passwordauthentication permitlocalcommand remotecommand remoteforward requesttty "
    "sendenv serveralivecountmax serveraliveinterval tcpkeepalive updatehostkeys visualhostkey";

// What a config sets up for interactive logins must not reach the client that carries a channel. It may use a shared
// connection but not become one, since it ends with the job.
constexpr auto kPipeSettings = std::to_array<std::pair<const char*, const char*>>({{"clearallforwardings", "yes"},
                                                                                   {"controlmaster", "no"},
                                                                                   {"forkafterauthentication", "no"},
                                                                                   {"forwardagent", "no"},
                                                                                   {"forwardx11", "no"},
                                                                                   {"loglevel", "INFO"},
                                                                                   {"permitlocalcommand", "no"},
                                                                                   {"remotecommand", "none"},
                                                                                   {"requesttty", "no"},
                                                                                   {"sessiontype", "default"},
                                                                                   {"stdinnull", "no"}});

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

// Whatever else differs from the client's defaults, and any token or variable, is for the client itself to interpret.
bool is_plain(const Config& config, Config defaults) {
  return std::ranges::all_of(config, [&](const Config::value_type& setting) {
    const auto is_among = [&](std::string_view names) {
      return std::ranges::count(split_at(names, ' '), setting.first) > 0;
    };
    if (is_among(kTargetSettings)) return setting.second.find_first_of("%$") == std::string::npos;
    return is_among(kUnrelatedSettings) || defaults[setting.first] == setting.second;
  });
}

fs::path expand_tilde(std::string_view path) {
  return path.starts_with("~/") ? home_folder() / path.substr(2) : fs::path(path);
}

// `ssh -G` joins paths with spaces and does not quote them, so a new one is told by how it starts.
std::vector<fs::path> split_paths(std::string_view list) {
  const std::string lines = replace_all(replace_all(list, " /", "\n/"), " ~", "\n~");
  std::vector<fs::path> paths;
  for (const std::string_view path : split_at(lines, '\n')) {
    if (!path.empty() && path != "none") paths.push_back(expand_tilde(path));
  }
  return paths;
}

std::optional<fs::path> agent_socket(const std::string& setting) {
  if (setting == "none") return std::nullopt;
  if (setting.empty() || setting == "SSH_AUTH_SOCK") return environment_variable("SSH_AUTH_SOCK");
  return expand_tilde(setting);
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

// The ProxyCommand that ProxyJump stands for, except that it does not become a shared connection: the other hosts'
// channels would end with this one. The client expands its tokens, and gives it to a shell.
std::string jump_command(const std::string& hops, const std::optional<fs::path>& config_file) {
  std::vector<std::string> words = ssh_with(config_file);
  words.back() = replace_all(words.back(), "%", "%%");
  words.insert(words.end(), {"-o", "ControlMaster=no", "-W", "[%h]:%p"});
  const size_t comma = hops.rfind(',');
  if (comma != std::string::npos) words.insert(words.end(), {"-J", hops.substr(0, comma)});
  add_destination(words, parse_jump_host(split_at(hops, ',').back()));
  std::string command;
  for (const std::string& word : words) command += fmt::format(" '{}'", replace_all(word, "'", R"('\'')"));
  return command.substr(1);
}

std::vector<std::string> client_command(const Host& host, const std::optional<fs::path>& config_file,
                                        const Config& config, const SshTarget& target) {
  std::vector<std::string> words = ssh_with(config_file);
  const auto set = [&](std::string_view name, const auto& value) {
    words.insert(words.end(), {"-o", fmt::format("{}={}", name, value)});
  };
  for (const auto& [name, value] : kPipeSettings) {
    if (config.contains(name)) set(name, value);  // A client refuses those that it does not know.
  }
  if (target.new_keys == NewKeyPolicy::Accept) set("stricthostkeychecking", "accept-new");
  // With a proxy, it would run while the user answers a jump host's questions.
  if (!target.has_proxy) set("connecttimeout", target.connect_timeout.count());
  if (config.contains("proxyjump")) set("proxycommand", jump_command(config.at("proxyjump"), config_file));
  add_destination(words, host);
  return words;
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
  const Config printed = ask_openssh(host, config_file, cancel);

  Config config = printed;
  SshTarget target{.alias = host.name,
                   .ssh_command = typed_command(host, config_file),
                   .host_name = config["hostname"],
                   .port = parse_digits(config["port"]).value_or(22),
                   .user = config["user"],
                   .has_proxy = printed.contains("proxyjump") || printed.contains("proxycommand"),
                   .may_prompt = config["batchmode"] != "yes",
                   .new_keys = new_key_policy(config["stricthostkeychecking"]),
                   .is_plain = is_plain(printed, ask_openssh(host, "/dev/null", cancel))};
  if (const int seconds = parse_digits(config["connecttimeout"]).value_or(0); seconds > 0) {
    target.connect_timeout = std::chrono::seconds(seconds);
  }
  if (const std::string alias = config["hostkeyalias"]; !alias.empty()) target.host_key_alias = alias;
  for (const std::string_view file : split_at(config["identityfile"], '\n')) {
    if (!file.empty()) target.identity_files.push_back(expand_tilde(file));
  }
  if (config["identitiesonly"] != "yes") target.agent_socket = agent_socket(config["identityagent"]);
  target.user_known_hosts = split_paths(config["userknownhostsfile"]);
  target.global_known_hosts = split_paths(config["globalknownhostsfile"]);
  target.client_command = client_command(host, config_file, printed, target);
  return target;
}

}  // namespace lockstep
