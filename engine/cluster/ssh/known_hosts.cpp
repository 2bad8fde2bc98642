#include "engine/cluster/ssh/known_hosts.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <utility>

#include <fmt/format.h>
#include <unistd.h>

#include "engine/base/strings.h"
#include "engine/os/files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxKnownHostsBytes = size_t{64} << 20;
constexpr std::string_view kRevoked = "@revoked ";

KeyHandle parse_line(const std::string& name, std::string_view line) {
  ssh_knownhosts_entry* entry = nullptr;
  static std::mutex mutex;  // libssh parses with strtok().
  const std::lock_guard lock(mutex);
  if (ssh_known_hosts_parse_line(name.c_str(), std::string(line).c_str(), &entry) != SSH_OK) return nullptr;
  KeyHandle key(std::exchange(entry->publickey, nullptr));
  ssh_knownhosts_entry_free(entry);
  return key;
}

// The key on a line of a known-hosts file, if the line is about `name`. libssh overlooks the exceptions in "*,!one".
KeyHandle key_for(const std::string& name, std::string_view line) {
  KeyHandle key = parse_line(name, line);
  if (!key) return nullptr;
  const size_t patterns_end = std::min(line.find(' '), line.size());
  for (const std::string_view pattern : split_at(line.substr(0, patterns_end), ',')) {
    if (pattern.starts_with('!') &&
        parse_line(name, fmt::format("{}{}", pattern.substr(1), line.substr(patterns_end)))) {
      return nullptr;
    }
  }
  return key;
}

std::string_view key_type(const KeyHandle& key) {
  const char* name = ssh_key_type_to_char(ssh_key_type(key.get()));
  return name != nullptr ? name : "";
}

}  // namespace

KnownHosts::KnownHosts(const SshTarget& target)
    : plain_name_(ascii_lowercase(target.host_key_alias.value_or(target.host_name))),
      listed_name_(target.host_key_alias || target.port == 22 ? plain_name_
                                                              : fmt::format("[{}]:{}", plain_name_, target.port)) {
  for (const fs::path& file : target.user_known_hosts) read(file);
  for (const fs::path& file : target.global_known_hosts) read(file);
}

void KnownHosts::read(const fs::path& file) {
  if (::access(file.c_str(), R_OK) != 0) return;
  const std::string text = replace_all(read_file(file, kMaxKnownHostsBytes), "\t", " ");
  for (std::string_view line : split_at(text, '\n')) {
    line = trim_blanks(line);
    const bool revoked = line.starts_with(kRevoked);
    if (revoked) line = trim_blanks(line.substr(kRevoked.size()));
    if (line.empty() || line.starts_with('#') || line.starts_with('@')) continue;
    if (KeyHandle key = key_for(listed_name_, line)) {
      entries_.push_back({std::move(key), revoked, false});
    } else if (KeyHandle portless = key_for(plain_name_, line)) {
      entries_.push_back({std::move(portless), revoked, true});
    }
  }
}

std::string KnownHosts::algorithms() const {
  constexpr std::array<std::string_view, 5> kTypes{"ssh-ed25519", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384",
                                                   "ecdsa-sha2-nistp521", "ssh-rsa"};
  std::multimap<int, std::string_view> by_preference;
  for (const std::string_view type : kTypes) {
    int preference = 2;
    for (const Entry& entry : entries_) {
      if (!entry.revoked && key_type(entry.key) == type) preference = std::min(preference, entry.other_port ? 1 : 0);
    }
    by_preference.emplace(preference, type == "ssh-rsa" ? "rsa-sha2-512,rsa-sha2-256" : type);
  }
  std::string list;
  for (const auto& [preference, algorithm] : by_preference) list.append(",").append(algorithm);
  return list.substr(1);
}

bool KnownHosts::recognises(ssh_key key) const {
  bool listed = false;
  bool listed_for_other_port = false;
  bool another_is_listed = false;
  for (const Entry& entry : entries_) {
    const bool same = ssh_key_cmp(entry.key.get(), key, SSH_KEY_CMP_PUBLIC) == 0;
    if (same && entry.revoked) return false;
    if (same) (entry.other_port ? listed_for_other_port : listed) = true;
    if (!same && !entry.revoked && !entry.other_port) another_is_listed = true;
  }
  return listed || (listed_for_other_port && !another_is_listed);
}

}  // namespace lockstep
