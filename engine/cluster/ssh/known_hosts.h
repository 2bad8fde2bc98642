#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/cluster/ssh/libssh_handles.h"
#include "engine/cluster/ssh/ssh_config.h"

namespace lockstep {

/// What the known-hosts files say of one host. libssh's own check reads two files only, skips revoked keys, and
/// takes no name with an underscore.
class KnownHosts {
 public:
  explicit KnownHosts(const SshTarget& target);

  /// The host key algorithms to offer, those of the known keys first.
  std::string algorithms() const;

  /// False for a key that is new, changed or revoked, or that only a certificate authority vouches for.
  bool recognises(ssh_key key) const;

 private:
  struct Entry {
    KeyHandle key;
    bool revoked = false;
    bool other_port = false;  ///< Listed without this port: as in OpenSSH, it can vouch for a key but not against one.
  };

  void read(const std::filesystem::path& file);

  std::string plain_name_;
  std::string listed_name_;
  std::vector<Entry> entries_;
};

}  // namespace lockstep
