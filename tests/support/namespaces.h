#pragma once

#include <string>
#include <vector>

#include "engine/os/unique_fd.h"

namespace lockstep::test {

/// A network of its own, with no way out, on which hosts are namespaces. The thread that makes it is on that network
/// until it is destroyed, as kController, and so are the threads and programs that it starts meanwhile. So make it
/// before a Controller.
class NamespaceNetwork {
 public:
  static constexpr int kController = -1;

  /// It takes root, iproute2, nftables and util-linux.
  static bool allowed();

  NamespaceNetwork();
  ~NamespaceNetwork();
  NamespaceNetwork(const NamespaceNetwork&) = delete;
  NamespaceNetwork& operator=(const NamespaceNetwork&) = delete;

  /// The words that go before a command to make it a host, with a network and mounts of its own.
  static std::vector<std::string> isolation();

  /// Plugs in the next host, which that process is, and hides this build's programs from it.
  void attach(int process_id);

  static std::string address(int host);
  static std::string interface(int host);

  /// Runs a shell script as root on a host, and returns its output. Throws if it fails.
  std::string run(int host, const std::string& script) const;

  /// Silently drops every packet between two hosts, or between a host and kController.
  void cut(int one, int other) const;

  /// A firewall: `to` drops new connections from `from`, except to SSH.
  void block_new_connections(int from, int to) const;

  /// Undoes both, everywhere.
  void restore() const;

 private:
  void add_rule(int host, const std::string& rule) const;

  UniqueFd original_;
  UniqueFd own_;
  std::vector<int> processes_;
};

}  // namespace lockstep::test
