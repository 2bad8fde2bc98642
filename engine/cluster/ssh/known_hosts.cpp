#include "engine/cluster/ssh/known_hosts.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>

#include "engine/base/error.h"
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

std::string read_if_present(const fs::path& file) {
  return ::access(file.c_str(), F_OK) == 0 ? read_file(file, kMaxKnownHostsBytes) : "";
}

}  // namespace

std::string fingerprint_of(ssh_key key) {
  unsigned char* hash = nullptr;
  size_t length = 0;
  if (ssh_get_publickey_hash(key, SSH_PUBLICKEY_HASH_SHA256, &hash, &length) != SSH_OK) {
    throw environment_error("Cannot take the fingerprint of a host key.");
  }
  char* text = ssh_get_fingerprint_hash(SSH_PUBLICKEY_HASH_SHA256, hash, length);
  ssh_clean_pubkey_hash(&hash);
  return adopt_string(text);
}

std::string type_of(ssh_key key) {
  const char* name = ssh_key_type_to_char(ssh_key_type(key));
  return name != nullptr ? name : "unknown";
}

KnownHosts::KnownHosts(const SshTarget& target)
    : target_(target),
      plain_name_(ascii_lowercase(target.host_key_alias.value_or(target.host_name))),
      listed_name_(target.host_key_alias || target.port == 22 ? plain_name_
                                                              : fmt::format("[{}]:{}", plain_name_, target.port)) {
  for (const fs::path& file : target.user_known_hosts) read(file);
  for (const fs::path& file : target.global_known_hosts) {
    if (::access(file.c_str(), R_OK) == 0) read(file);
  }
}

void KnownHosts::read(const fs::path& file) {
  const std::string text = replace_all(read_if_present(file), "\t", " ");
  int number = 0;
  for (std::string_view line : split_at(text, '\n')) {
    ++number;
    line = trim_blanks(line);
    const bool revoked = line.starts_with(kRevoked);
    if (revoked) line = trim_blanks(line.substr(kRevoked.size()));
    if (line.empty() || line.starts_with('#') || line.starts_with('@')) continue;
    if (KeyHandle key = key_for(listed_name_, line)) {
      entries_.push_back({std::move(key), file, number, revoked, false});
    } else if (KeyHandle portless = key_for(plain_name_, line)) {
      entries_.push_back({std::move(portless), file, number, revoked, true});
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
      if (!entry.revoked && type_of(entry.key.get()) == type)
        preference = std::min(preference, entry.other_port ? 1 : 0);
    }
    by_preference.emplace(preference, type == "ssh-rsa" ? "rsa-sha2-512,rsa-sha2-256" : type);
  }
  std::string list;
  for (const auto& [preference, algorithm] : by_preference) list.append(",").append(algorithm);
  return list.substr(1);
}

bool KnownHosts::recognises(ssh_key key) const {
  const Entry* different = nullptr;
  bool listed = false;
  bool listed_for_other_port = false;
  for (const Entry& entry : entries_) {
    const bool same = ssh_key_cmp(entry.key.get(), key, SSH_KEY_CMP_PUBLIC) == 0;
    if (same && entry.revoked) {
      throw environment_error(
          "The host key of {} is revoked in {}, line {}. Ask the host's administrator for a new one.", target_.alias,
          entry.file.string(), entry.line);
    }
    if (same) (entry.other_port ? listed_for_other_port : listed) = true;
    if (!same && !entry.revoked && !entry.other_port) different = &entry;
  }
  if (listed || different == nullptr) return listed || listed_for_other_port;
  throw environment_error(
      "The host key of {} has changed: it is now {} {}, and {}, line {}, has another. Someone may be intercepting the "
      "connection. If the host was reinstalled, remove the old key with: ssh-keygen -f '{}' -R '{}'",
      target_.alias, type_of(key), fingerprint_of(key), different->file.string(), different->line,
      different->file.string(), listed_name_);
}

void KnownHosts::remember(ssh_key key) const {
  if (target_.user_known_hosts.empty()) return;
  const fs::path& path = target_.user_known_hosts.front();
  char* encoded = nullptr;
  if (ssh_pki_export_pubkey_base64(key, &encoded) != SSH_OK) {
    throw environment_error("Cannot encode the host key of {}.", target_.alias);
  }
  std::string line = fmt::format("{} {} {}\n", listed_name_, type_of(key), adopt_string(encoded));
  static std::mutex one_writer;
  const std::lock_guard lock(one_writer);
  const std::string old = read_if_present(path);
  if (!old.empty() && !old.ends_with('\n')) line.insert(0, "\n");

  ::mkdir(path.parent_path().c_str(), 0700);
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (file && write_all(file.get(), line)) return;
  const std::string cause = std::generic_category().message(errno);
  // A full disk may have taken half of the line.
  std::error_code unwritable;
  if (file && (old + line).starts_with(read_if_present(path))) fs::resize_file(path, old.size(), unwritable);
  throw environment_error("Cannot add the host key of {} to {}: {}.", target_.alias, path.string(), cause);
}

}  // namespace lockstep
