#pragma once

#include <optional>
#include <utility>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>

#include "engine/base/error.h"
#include "engine/serving/http/http_server.h"

/// A part of http_server.cpp, which alone may include it.
namespace lockstep {

/// Bad input unless the files hold a certificate and its key.
inline boost::asio::ssl::context make_tls_context(const TlsFiles& files) {
  using Context = boost::asio::ssl::context;
  Context context(Context::tls_server);
  SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
  context.set_password_callback([](size_t /*size*/, Context::password_purpose /*purpose*/) { return ""; });
  boost::system::error_code error;
  context.use_certificate_chain_file(files.certificate, error);
  if (error) throw bad_input("Cannot read a certificate in PEM form from {}.", files.certificate.string());
  context.use_private_key_file(files.key, Context::pem, error);
  if (error || SSL_CTX_check_private_key(context.native_handle()) != 1) {
    throw bad_input("Cannot read the certificate's private key, in PEM form and without a passphrase, from {}.",
                    files.key.string());
  }
  return context;
}

/// A client's socket, with TLS or without. A read and a write may be pending together.
class Transport {
 public:
  using Socket = boost::asio::ip::tcp::socket;

  /// The handshake happens within the first read.
  Transport(Socket socket, std::optional<boost::asio::ssl::context>& tls) : socket_(std::move(socket)) {
    if (tls) SSL_set_accept_state(tls_.emplace(socket_, *tls).native_handle());
  }

  int descriptor() { return socket_.native_handle(); }
  bool can_write() { return !tls_ || SSL_is_init_finished(tls_->native_handle()) == 1; }

  void read_some(boost::asio::mutable_buffer buffer, auto done) {
    tls_ ? tls_->async_read_some(buffer, std::move(done)) : socket_.async_read_some(buffer, std::move(done));
  }

  void write_some(boost::asio::const_buffer buffer, auto done) {
    tls_ ? tls_->async_write_some(buffer, std::move(done)) : socket_.async_write_some(buffer, std::move(done));
  }

  /// Tells the client that nothing more will come. `owner` keeps this alive meanwhile.
  void end_output(auto owner) {
    if (tls_) return tls_->async_shutdown([kept = std::move(owner)](boost::system::error_code /*error*/) {});
    boost::system::error_code ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
  }

  void close() {
    boost::system::error_code ignored;
    socket_.close(ignored);
  }

 private:
  Socket socket_;
  std::optional<boost::asio::ssl::stream<Socket&>> tls_;
};

}  // namespace lockstep
