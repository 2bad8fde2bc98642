#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "engine/cluster/hostfile/hostfile.h"

namespace lockstep {

class LoginMemory;

/// A program of the bundle, with its arguments. They reach it byte for byte: no shell interprets them.
struct BundleCommand {
  std::string program = "lockstep-node";  ///< Or "lockstep".
  std::vector<std::string> arguments{"relay"};
};

/// The standard input and output of a BundleCommand on one host. Its methods may be called from any thread.
class NodeChannel {
 public:
  /// Ends the command's input, which makes a relay stop the job on that host, and waits a bounded time for its end.
  virtual ~NodeChannel() = default;

  /// Queues bytes, and never waits.
  virtual void write(std::string_view bytes) = 0;

  /// The numeric address at which the host was reached, as the host itself sees it. Empty if that is not known.
  virtual std::string address() const = 0;
};

/// Called from the channel's own thread, and never after its destructor has returned.
struct ChannelHandlers {
  std::function<void(std::string_view bytes)> received;  ///< May start with a login shell's greeting.
  std::function<void(std::string_view bytes)> logged;    ///< Standard error.
  std::function<void(const std::string& reason)> closed;

  /// If given, it takes the place of `closed` when the connection broke, so that the command may still be running.
  std::function<void(const std::string& reason)> lost;
};

struct UnknownHostKey {
  std::string host;
  std::string key_type;
  std::string fingerprint;  ///< "SHA256:…"
};

/// A password, a key's passphrase, or another question of a login, such as whether to trust a jump host.
struct SecretPrompt {
  std::string host;
  std::string text;    ///< Such as "ada@node-a's password". It may come from the server: show it as plain text.
  bool echo = false;   ///< What is typed may be shown.
  bool retry = false;  ///< The answer before was refused.
  std::string
      subject;  ///< What the answer unlocks, the same for each login that it serves. Empty for a one-time answer.
};

struct SshSettings {
  std::optional<std::filesystem::path> config_file;  ///< In place of ~/.ssh/config.

  /// Asks the user, and may wait. True adds the key to the known hosts. Without it, an unknown key is refused.
  std::function<bool(const UnknownHostKey&)> trust_key;

  /// Reports the copying of the node bundle, which happens once for each build.
  std::function<void(int64_t done_bytes, int64_t total_bytes)> copying;

  /// Asks the user, and may wait. Nothing gives up. Without it, only keys that need no passphrase are tried.
  std::function<std::optional<std::string>(const SecretPrompt&)> ask_secret;

  /// Shared by logins that should not ask the same thing twice.
  std::shared_ptr<LoginMemory> memory;

  /// Hears why an accepted key could not be added to the known hosts. The login goes on, as OpenSSH's does.
  std::function<void(const std::string& cause)> key_not_kept;
};

/// Starts the command on a host: on this computer, through SSH, through its wrapper, or through both. Copies the
/// bundle of `node_program` if the host lacks this build. Waits for all that, or until `cancel`. A failure is an
/// environment error that names the host, the cause and a remedy.
std::unique_ptr<NodeChannel> open_channel(const Host& host, const std::filesystem::path& node_program,
                                          const BundleCommand& command, const SshSettings& settings,
                                          ChannelHandlers handlers, const std::stop_token& cancel);

}  // namespace lockstep
