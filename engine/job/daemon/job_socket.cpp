#include "engine/job/daemon/job_socket.h"

#include <sys/socket.h>

#include "engine/base/error.h"
#include "engine/os/private_socket.h"

namespace lockstep {
namespace {

UniqueFd new_socket() {
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket) throw system_error("Cannot create a socket");
  return socket;
}

}  // namespace

std::string job_socket_name(const std::string& id) { return "lockstep-job-" + id; }

UniqueFd listen_for_job(const std::string& id) {
  UniqueFd listener = new_socket();
  if (!with_abstract_name(::bind, listener, job_socket_name(id)) || ::listen(listener.get(), SOMAXCONN) != 0) {
    throw system_error("Cannot create the controller's socket");
  }
  return listener;
}

JobContact contact_job(const std::string& id) {
  UniqueFd socket = new_socket();
  if (!with_abstract_name(::connect, socket, job_socket_name(id))) return {.listens = errno == EAGAIN};
  if (!is_own_user(socket)) return {};
  const int process_id = peer_process(socket);
  return {std::move(socket), process_id, true};
}

}  // namespace lockstep
