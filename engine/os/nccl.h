#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/base/setting.h"
#include "engine/os/shared_library.h"

/// What both a host's survey and its ranks need of NCCL, without its header.
namespace lockstep {

/// The settings that NCCL will go by, each name once: the variables, then NCCL_CONF_FILE or else ~/.nccl.conf, and then
/// the site's file.
std::vector<Setting> read_nccl_settings(const std::filesystem::path& site_file = "/etc/nccl.conf");

/// Has NCCL put its sockets under TLS, with a key of at least 32 characters. Throws if it is older than 2.32.
void set_nccl_key(const SharedLibrary& nccl, const std::string& key);

/// Whether that works: NVIDIA's own builds have the function, and no TLS. It leaves NCCL listening on loopback, so call
/// it only in a process that is about to end.
bool can_nccl_encrypt(const SharedLibrary& nccl);

}  // namespace lockstep
