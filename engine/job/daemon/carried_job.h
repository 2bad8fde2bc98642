#pragma once

#include <filesystem>

#include "engine/job/daemon/messages.h"

/// A controller on a host has neither the hostfile nor the SSH config of the user's computer.
namespace lockstep {

/// On the user's computer: puts the hosts themselves into `options`, with `controller` marked as needing no SSH.
/// Returns how to reach the others; no private key is part of that. A hostfile that names
/// `localhost`, which would be another machine there, is bad input.
CarriedSsh carry_to_host(const Host& controller, JobOptions& options);

/// On the host: writes an SSH config into `folder`, in which the host's own config wins over what was carried.
std::filesystem::path install_carried_ssh(const CarriedSsh& carried, const std::filesystem::path& folder);

}  // namespace lockstep
