#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "engine/os/waiting.h"

namespace lockstep {

/// A TCP connection that carries messages under TLS 1.3. A pre-shared key authenticates both ends, and a key exchange
/// keeps old traffic secret even from someone who learns it later.
///
/// A `try_` call does what it can without waiting, and says whether it has finished. Until then it is to be repeated,
/// with the same arguments, whenever the descriptor is ready. Any call throws PeerLost if the connection has broken.
class TlsLink {
 public:
  /// A caller gives the link a name, which is authenticated but not hidden. Whoever accepts it gives none.
  TlsLink(UniqueFd socket, const std::string& key, const std::string& name = "");
  ~TlsLink();
  TlsLink(TlsLink&&) noexcept;
  TlsLink& operator=(TlsLink&&) noexcept;

  /// From the end of the handshake.
  const std::string& name() const;

  /// What to wait for after a try_handshake() that has not finished.
  pollfd handshake_interest() const;
  bool try_handshake();

  pollfd interest(int events) const { return {socket_.get(), static_cast<int16_t>(events), 0}; }
  bool try_send(std::span<const std::byte> message);

  /// The size of the next message, which try_receive() must then be given.
  std::optional<size_t> try_peek();
  bool try_receive(std::span<std::byte> message);

  /// The same, but waiting. They give up at the deadline.
  bool send(std::span<const std::byte> message, const Deadline& deadline = {});
  std::optional<size_t> peek(const Deadline& deadline = {});
  bool receive(std::span<std::byte> message, const Deadline& deadline = {});

  /// Ends another thread's wait. What has been sent still arrives.
  void shut_down() const;

 private:
  struct Session;

  bool write(std::span<const std::byte> bytes, size_t& done);
  bool read(std::span<std::byte> bytes, size_t& done);
  void require_retry(int result) const;
  bool wait_for(int events, const Deadline& deadline) const;

  UniqueFd socket_;
  std::unique_ptr<Session> session_;

  std::string head_;  ///< Of the message that is being sent: its size, and what else fits the first record.
  size_t head_sent_ = 0;
  size_t rest_sent_ = 0;
  size_t records_under_key_ = 0;

  uint64_t next_size_ = 0;
  size_t size_received_ = 0;
  size_t received_ = 0;
};

}  // namespace lockstep
