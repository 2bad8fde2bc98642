#include "tests/support/loopback.h"

#include <array>

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "engine/base/error.h"

namespace lockstep::test {
namespace {

UniqueFd new_socket() { return UniqueFd(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

sockaddr_in loopback(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(static_cast<uint16_t>(port)), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

}  // namespace

LoopbackPort::LoopbackPort(bool listening) : socket(new_socket()) {
  sockaddr_in local = loopback(0);
  auto* address = reinterpret_cast<sockaddr*>(&local);
  socklen_t size = sizeof local;
  if (::bind(socket.get(), address, size) != 0 || ::getsockname(socket.get(), address, &size) != 0 ||
      (listening && ::listen(socket.get(), SOMAXCONN) != 0)) {
    throw system_error("Cannot take a port of the loopback interface");
  }
  port = ntohs(local.sin_port);
}

UniqueFd connect_to_loopback(int port) {
  const sockaddr_in address = loopback(port);
  UniqueFd socket = new_socket();
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) socket.reset();
  return socket;
}

std::string read_to_end(UniqueFd socket) {
  std::string bytes;
  std::array<char, 4096> chunk{};
  for (ssize_t count = 0; (count = ::read(socket.get(), chunk.data(), chunk.size())) > 0;) {
    bytes.append(chunk.data(), count);
  }
  return bytes;
}

}  // namespace lockstep::test
