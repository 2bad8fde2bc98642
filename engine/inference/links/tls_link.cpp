#include "engine/inference/links/tls_link.h"

#include <algorithm>
#include <csignal>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>

#include "engine/base/range.h"
#include "engine/inference/backend/peer_lost.h"

namespace lockstep {

struct TlsLink::Session {
  std::string key;
  std::string name;
  std::unique_ptr<SSL, decltype(&SSL_free)> ssl{nullptr, SSL_free};

  static Session& of(SSL* ssl) { return *static_cast<Session*>(SSL_get_app_data(ssl)); }

  unsigned derive_secret(unsigned char* secret) const {
    SHA256(reinterpret_cast<const unsigned char*>(key.data()), key.size(), secret);
    return SHA256_DIGEST_LENGTH;
  }

  static unsigned offer(SSL* ssl, const char* /*hint*/, char* name, unsigned name_room, unsigned char* secret,
                        unsigned /*secret_room*/) {
    name[of(ssl).name.copy(name, name_room - 1)] = '\0';
    return of(ssl).derive_secret(secret);
  }

  static unsigned answer(SSL* ssl, const char* name, unsigned char* secret, unsigned /*secret_room*/) {
    of(ssl).name = name;
    return of(ssl).derive_secret(secret);
  }

  static SSL_CTX* make_context() {
    constexpr size_t kReadBufferBytes = size_t{64} << 10;
    std::signal(SIGPIPE, SIG_IGN);  // OpenSSL writes without MSG_NOSIGNAL.
    SSL_CTX* context = SSL_CTX_new(TLS_method());
    if (context == nullptr) throw environment_error("OpenSSL offers no TLS.");
    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
    SSL_CTX_set_psk_client_callback(context, offer);
    SSL_CTX_set_psk_server_callback(context, answer);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, kReadBufferBytes);
    return context;
  }
};

namespace {

constexpr size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;

/// AES-GCM may protect 2^24 records under one key, and OpenSSL does not count them.
constexpr size_t kRecordsForEachKey = size_t{1} << 14;

void set_option(const UniqueFd& socket, int level, int option, int value) {
  ::setsockopt(socket.get(), level, option, &value, sizeof value);
}

/// Firewalls forget idle connections. The probes give up as late as TCP's retransmissions do, so that an outage that a
/// busy job outlasts does not end an idle one.
void configure_link(const UniqueFd& socket) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 30);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 30);
}

}  // namespace

TlsLink::TlsLink(UniqueFd socket, const std::string& key, const std::string& name)
    : socket_(std::move(socket)), session_(new Session{key, name}) {
  if (key.empty()) throw std::logic_error("A link needs a key.");
  static SSL_CTX* const kContext = Session::make_context();
  configure_link(socket_);
  session_->ssl.reset(SSL_new(kContext));
  SSL* ssl = session_->ssl.get();
  if (ssl == nullptr || SSL_set_fd(ssl, socket_.get()) != 1) throw std::bad_alloc();
  SSL_set_app_data(ssl, session_.get());
  if (name.empty()) {
    SSL_set_accept_state(ssl);
    return;
  }
  SSL_set_connect_state(ssl);
  SSL_set_verify(ssl, SSL_VERIFY_PEER, nullptr);  // No certificate is trusted, so none can stand in for the key.
}

TlsLink::~TlsLink() = default;
TlsLink::TlsLink(TlsLink&&) noexcept = default;
TlsLink& TlsLink::operator=(TlsLink&&) noexcept = default;

const std::string& TlsLink::name() const { return session_->name; }

void TlsLink::require_retry(int result) const {
  const int status = SSL_get_error(session_->ssl.get(), result);
  if (status == SSL_ERROR_WANT_READ || status == SSL_ERROR_WANT_WRITE) return;
  std::string cause =
      status == SSL_ERROR_SYSCALL && errno != 0 ? std::generic_category().message(errno) : "it has ended";
  if (const char* reason = ERR_reason_error_string(ERR_peek_error())) cause = reason;
  ERR_clear_error();
  throw PeerLost(fmt::format("The link for {} is lost: {}.", name(), cause));
}

pollfd TlsLink::handshake_interest() const { return interest(SSL_want_write(session_->ssl.get()) ? POLLOUT : POLLIN); }

bool TlsLink::try_handshake() {
  ERR_clear_error();
  const int result = SSL_do_handshake(session_->ssl.get());
  if (result != 1) require_retry(result);
  return result == 1;
}

bool TlsLink::write(std::span<const std::byte> bytes, size_t& done) {
  for (size_t count = 0; done < bytes.size(); done += count) {
    if (SSL_write_ex(session_->ssl.get(), &bytes[done], bytes.size() - done, &count) == 1) continue;
    require_retry(0);
    return false;
  }
  return true;
}

bool TlsLink::read(std::span<std::byte> bytes, size_t& done) {
  for (size_t count = 0; done < bytes.size(); done += count) {
    if (SSL_read_ex(session_->ssl.get(), &bytes[done], bytes.size() - done, &count) == 1) continue;
    require_retry(0);
    return false;
  }
  return true;
}

bool TlsLink::try_send(std::span<const std::byte> message) {
  const uint64_t size = message.size();
  const size_t in_head = std::min(message.size(), kRecordBytes - sizeof size);
  if (head_.empty()) {
    if (records_under_key_ >= kRecordsForEachKey) {
      SSL_key_update(session_->ssl.get(), SSL_KEY_UPDATE_NOT_REQUESTED);
      records_under_key_ = 0;
    }
    records_under_key_ += 1 + ceil_div(message.size() - in_head, kRecordBytes);
    head_.assign(reinterpret_cast<const char*>(&size), sizeof size);  // All hosts run one build.
    head_.append(reinterpret_cast<const char*>(message.data()), in_head);
  }
  // Each record is a write of its own, and would be a packet of its own too.
  const bool has_rest = in_head < message.size();
  if (has_rest) set_option(socket_, IPPROTO_TCP, TCP_CORK, 1);
  if (!write(std::as_bytes(std::span(head_)), head_sent_) || !write(message.subspan(in_head), rest_sent_)) return false;
  if (has_rest) set_option(socket_, IPPROTO_TCP, TCP_CORK, 0);
  head_.clear();
  head_sent_ = rest_sent_ = 0;
  return true;
}

std::optional<size_t> TlsLink::try_peek() {
  if (!read(std::as_writable_bytes(std::span(&next_size_, 1)), size_received_)) return std::nullopt;
  return next_size_;
}

bool TlsLink::try_receive(std::span<std::byte> message) {
  if (!read(message, received_)) return false;
  size_received_ = received_ = 0;
  return true;
}

bool TlsLink::wait_for(int events, const Deadline& deadline) const {
  pollfd awaited = interest(events);
  return poll_until({&awaited, 1}, deadline);
}

bool TlsLink::send(std::span<const std::byte> message, const Deadline& deadline) {
  while (!try_send(message)) {
    if (!wait_for(POLLOUT, deadline)) return false;
  }
  return true;
}

std::optional<size_t> TlsLink::peek(const Deadline& deadline) {
  std::optional<size_t> size = try_peek();
  while (!size && wait_for(POLLIN, deadline)) size = try_peek();
  return size;
}

bool TlsLink::receive(std::span<std::byte> message, const Deadline& deadline) {
  while (!try_receive(message)) {
    if (!wait_for(POLLIN, deadline)) return false;
  }
  return true;
}

void TlsLink::shut_down() const { ::shutdown(socket_.get(), SHUT_RDWR); }

}  // namespace lockstep
