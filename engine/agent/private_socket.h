#pragma once

#include "engine/base/unique_fd.h"

/// The agent's Unix socket. Its name is abstract, so no way of ending leaves a file behind, and it admits only
/// processes of its own user.
namespace lockstep {

/// Listens under a name that the kernel picks.
UniqueFd listen_privately();

UniqueFd connect_to(const UniqueFd& listener);

/// The first waiting connection of this user. Throws if there is none.
UniqueFd accept_own_user(const UniqueFd& listener);

}  // namespace lockstep
