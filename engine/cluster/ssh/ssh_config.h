#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/cluster/hostfile/hostfile.h"
#include "engine/os/waiting.h"

namespace lockstep {

/// What to do about a host key that is not known. A changed one is always refused.
enum class NewKeyPolicy : uint8_t { Ask, Accept, Refuse };

/// How to reach a host, once the user's SSH config has had its say.
struct SshTarget {
  std::string alias;        ///< The name in the hostfile.
  std::string ssh_command;  ///< What the user would type to log in there; for messages.
  std::string host_name;
  int port = 22;
  std::string user;
  std::chrono::seconds connect_timeout{20};
  bool has_proxy = false;  ///< ProxyJump or ProxyCommand.

  std::vector<std::filesystem::path> identity_files;  ///< Their tokens and variables are not expanded.
  std::optional<std::filesystem::path> agent_socket;  ///< Of an agent whose keys may all be offered.
  bool may_prompt = true;                             ///< BatchMode is off.

  std::optional<std::string> host_key_alias;
  std::vector<std::filesystem::path> user_known_hosts;
  std::vector<std::filesystem::path> global_known_hosts;
  NewKeyPolicy new_keys = NewKeyPolicy::Ask;

  /// The fields above hold all that the config says about the login, so libssh can make it.
  bool is_plain = false;

  /// Runs OpenSSH's client as a pipe to the remote command that is appended.
  std::vector<std::string> client_command;
};

/// Asks OpenSSH's client, since libssh reads many configs differently.
SshTarget resolve_ssh_target(const Host& host, const std::optional<std::filesystem::path>& config_file,
                             const Cancellation& cancel);

}  // namespace lockstep
