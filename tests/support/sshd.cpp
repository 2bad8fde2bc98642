#include "tests/support/sshd.h"

#include <sys/stat.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/os/files.h"
#include "engine/os/subprocess.h"
#include "tests/support/loopback.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int kSshPort = 22;  // Only in a namespace.

// The server ends when its input does, which happens even if the test is killed. So do its sessions, which behind a cut
// link would never hear that their clients have gone.
constexpr const char* kSupervisor = R"sh(
exec 3<&0
"$0" -D -f "$1" -E "$2" >/dev/null &
server=$!
sessions_of() { for child in $(pgrep -P "$1" '^sshd'); do echo "$child"; sessions_of "$child"; done; }
{ read -r _ <&3; kill $(sessions_of $server) $server; } >/dev/null 2>&1 &
wait $server || kill $!
)sh";

fs::path find_sshd() {
  if (const auto found = find_in_path("sshd")) return *found;
  if (fs::exists("/usr/sbin/sshd")) return "/usr/sbin/sshd";
  throw environment_error("These tests need sshd. Install the package openssh-server.");
}

std::string set_env_line(const SshHost& host, std::map<std::string, std::string> environment) {
  environment.emplace("HOME", host.home);
  environment.emplace("XDG_CACHE_HOME", host.home / ".cache");
  for (const char* name : {"HF_ENDPOINT", "HF_HUB_OFFLINE", "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE",
                           "REQUESTS_CA_BUNDLE", "http_proxy", "https_proxy", "no_proxy", "HTTPS_PROXY", "NO_PROXY",
                           "ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS", "LSAN_OPTIONS"}) {
    if (const auto value = environment_variable(name)) environment.emplace(name, *value);
  }
  std::string line = "SetEnv";
  for (const auto& [name, value] : environment) {
    line += fmt::format(R"( "{}={}")", name, replace_all(replace_all(value, "\\", "\\\\"), "\"", "\\\""));
  }
  return line;
}

std::string server_config(const SshHost& host, const fs::path& folder, const SshClusterOptions& options) {
  return fmt::format(R"(Port {}
ListenAddress {}
{}
HostKey "{}"
AuthorizedKeysFile "{}"
{}
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitRootLogin prohibit-password
PermitUserRC no
MaxStartups 100
)",
                     host.port, host.port == kSshPort ? "0.0.0.0" : host.address, options.server_config,
                     (folder / host.alias / "host_key").string(), (folder / "identity.pub").string(),
                     set_env_line(host, options.environment));
}

// False if the server ended instead.
bool await_listening(Subprocess& server, const fs::path& log) {
  for (const Deadline deadline = deadline_in(120s); !server.output().ending && !has_passed(deadline);) {
    if (read_file(log).find("Server listening on") != std::string::npos) return true;
    server.wait(-1, deadline_in(10ms));
  }
  return false;
}

}  // namespace

std::string generate_ssh_key(const fs::path& file, const std::string& type, const std::string& passphrase) {
  const CommandOutput result = run_program({"ssh-keygen", "-q", "-t", type, "-N", passphrase, "-C", "", "-f", file});
  if (!fs::exists(file)) throw environment_error("ssh-keygen failed: {}", result.errors);
  return std::string(trim_blanks(read_file(file.string() + ".pub")));
}

SshCluster::SshCluster(const SshClusterOptions& options) {
  // Run by root, sshd needs the empty folder that its service would have made.
  if (::geteuid() == 0) ::mkdir("/run/sshd", 0755);
  if (options.namespaces && NamespaceNetwork::allowed()) {
    network_ = std::make_unique<NamespaceNetwork>();
  } else if (options.namespaces) {
    fmt::print("Network namespaces are not allowed here, so the hosts share loopback: no network is crossed.\n");
  }
  generate_ssh_key(identity_file());
  std::string config;
  std::string known_hosts;
  for (int index = 0; index < options.hosts; ++index) {
    const std::string alias = fmt::format("node-{:c}", 'a' + index);
    fs::create_directory(folder_.path() / alias);
    const std::string host_key = generate_ssh_key(folder_.path() / alias / "host_key");
    start_host(alias, options);
    const SshHost& host = hosts_.back();
    config += fmt::format("Host {}\n  HostName {}\n  Port {}\n", alias, host.address, host.port);
    known_hosts += network_ ? host.address : fmt::format("[{}]:{}", host.address, host.port);
    known_hosts += fmt::format(" {}\n", host_key);
  }
  config += fmt::format(R"(Host *
  IdentityFile "{}"
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile "{}"
  GlobalKnownHostsFile /dev/null
  ConnectTimeout 120
)",
                        identity_file().string(), known_hosts_file().string());
  write_file_atomically(config_file(), config);
  write_file_atomically(known_hosts_file(), known_hosts);
}

SshCluster::~SshCluster() {
  for (const auto& server : servers_) server->end_input();
  for (const auto& server : servers_) server->finish(deadline_in(10s));
}

void SshCluster::start_host(const std::string& alias, const SshClusterOptions& options) {
  SshHost host{.alias = alias, .home = folder_.path() / (options.shared_home ? "" : alias) / "home"};
  fs::create_directories(host.home);
  if (network_) host.address = NamespaceNetwork::address(static_cast<int>(hosts_.size()));
  // Another process may take the port before the server does.
  for (int attempt = 0; attempt < 5; ++attempt) {
    host.port = network_ ? kSshPort : LoopbackPort(false).port;
    host.log = folder_.write(alias + "/log", "");
    const fs::path config = folder_.write(alias + "/sshd_config", server_config(host, folder_.path(), options));
    std::vector<std::string> command = network_ ? NamespaceNetwork::isolation() : std::vector<std::string>{};
    command.insert(command.end(), {"/bin/sh", "-c", kSupervisor, find_sshd(), config, host.log});
    auto server = std::make_unique<Subprocess>(command);
    if (await_listening(*server, host.log)) {
      if (network_) network_->attach(server->id());
      servers_.push_back(std::move(server));
      hosts_.push_back(host);
      return;
    }
  }
  throw environment_error("sshd did not start: {}", read_file(host.log));
}

void SshCluster::prepend_config(const std::string& lines) const {
  write_file_atomically(config_file(), lines + "\n" + read_file(config_file()));
}

fs::path SshCluster::write_hostfile(int slots) const {
  std::string text;
  for (const SshHost& host : hosts_) text += fmt::format("{} slots={}\n", host.alias, slots);
  return folder_.write("hostfile", text);
}

}  // namespace lockstep::test
