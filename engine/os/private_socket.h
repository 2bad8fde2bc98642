#pragma once

#include <string>

#include <sys/socket.h>

#include "engine/os/unique_fd.h"

/// The Unix sockets of agents and controllers. Their names are abstract, so no way of ending leaves a file behind, and
/// each side hangs up on another user.
namespace lockstep {

/// Calls bind() or connect(), and returns whether that succeeded.
bool with_abstract_name(int (*call)(int, const sockaddr*, socklen_t), const UniqueFd& socket, const std::string& name);

/// Whether the process at the other end is this user's.
bool is_own_user(const UniqueFd& socket);

/// 32 hexadecimal digits that nobody can guess.
std::string random_token();

UniqueFd listen_privately(const std::string& name);

/// Makes this process the owner of a listener that it has inherited.
UniqueFd adopt_listener(int descriptor);

std::string name_of(const UniqueFd& listener);

/// Throws unless a process of this user listens under that name.
UniqueFd connect_privately(const std::string& name);

/// The first waiting connection of this user, if there is one.
UniqueFd accept_own_user(const UniqueFd& listener);

/// The process at the other end, or the listener's owner. 0 if it cannot be seen from here.
int peer_process(const UniqueFd& socket);

}  // namespace lockstep
