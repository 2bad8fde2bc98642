#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/support/files.h"
#include "tests/support/namespaces.h"

namespace lockstep {
class Subprocess;
}

namespace lockstep::test {

struct SshClusterOptions {
  int hosts = 2;

  /// For every login. The variables that tell how to reach the model hub (its address, proxies, certificates) and the
  /// sanitizers' options are passed on from this process anyway. HF_HOME is not.
  std::map<std::string, std::string> environment;

  bool shared_home = false;   ///< One home for all hosts, as on a network file system.
  std::string server_config;  ///< Lines for every sshd_config, which win over the defaults.

  /// Hosts on a NamespaceNetwork. Where that is not allowed they are on loopback, and a notice says so.
  bool namespaces = false;
};

struct SshHost {
  std::string alias;  ///< "node-a", "node-b", …
  std::string address = "127.0.0.1";
  int port = 0;
  std::filesystem::path home;  ///< HOME of its logins. The node bundle goes under .cache/lockstep there.
  std::filesystem::path log;
};

/// Real OpenSSH servers on free ports of 127.0.0.1 or in namespaces, with keys of their own, that let the current user
/// in. Nothing of the user's ~/.ssh is read or written. The servers end with this object, or with the process.
class SshCluster {
 public:
  explicit SshCluster(const SshClusterOptions& options = {});
  ~SshCluster();
  SshCluster(const SshCluster&) = delete;
  SshCluster& operator=(const SshCluster&) = delete;

  const std::vector<SshHost>& hosts() const { return hosts_; }

  /// Null for hosts on loopback.
  const NamespaceNetwork* network() const { return network_.get(); }

  /// For --ssh-config. It defines the aliases, and names the two files below.
  std::filesystem::path config_file() const { return folder_.path() / "ssh_config"; }
  std::filesystem::path identity_file() const { return folder_.path() / "identity"; }

  /// Lists every host. Empty it to make their keys unknown.
  std::filesystem::path known_hosts_file() const { return folder_.path() / "known_hosts"; }

  /// Puts lines at the top of the config, where they win: "Host node-a\n  User nobody-at-all\n".
  void prepend_config(const std::string& lines) const;

  /// Writes a hostfile that lists every alias with that many slots, and returns its path.
  std::filesystem::path write_hostfile(int slots = 1) const;

 private:
  void start_host(const std::string& alias, const SshClusterOptions& options);

  TempFolder folder_;
  std::unique_ptr<NamespaceNetwork> network_;
  std::vector<SshHost> hosts_;
  std::vector<std::unique_ptr<Subprocess>> servers_;
};

/// Writes a new private key to `file`, and the public one beside it. Returns the public one as "TYPE BASE64".
std::string generate_ssh_key(const std::filesystem::path& file, const std::string& type = "ed25519",
                             const std::string& passphrase = "");

}  // namespace lockstep::test
