#pragma once

#include <chrono>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "engine/serving/http/http_message.h"

namespace lockstep {

/// Has the server ask a PendingResponse, or its response's Source, again. Any thread may call it while those exist.
using Wake = std::function<void()>;

/// Gives nothing until the response can begin. It is destroyed then, or as soon as the client hangs up.
using PendingResponse = std::function<std::optional<HttpResponse>()>;

/// Takes a request's body. It runs on a worker thread, so it may take its time.
using BodyHandler = std::function<PendingResponse(std::string_view body, Wake wake)>;

/// What becomes of a request: an answer to its head alone, or its body is read.
using HttpRoute = std::variant<HttpResponse, BodyHandler>;

/// These, a PendingResponse and a Source run on the thread that serves all connections, and must not wait.
struct HttpHandlers {
  std::function<HttpRoute(const HttpRequest&)> route;

  /// Words what a handler has thrown, or the server's own ApiError for a request that it cannot read. Workers call it
  /// too.
  std::function<HttpResponse(const std::exception&)> refuse;

  /// Is told of each response as it begins.
  std::function<void(HttpStatus)> count = [](HttpStatus /*status*/) {};
};

struct HttpTimeouts {
  std::chrono::milliseconds head = std::chrono::seconds(30);  ///< From the connection's start, or its last response.
  std::chrono::milliseconds body = std::chrono::seconds(60);
  std::chrono::milliseconds write = std::chrono::seconds(60);  ///< For the client to make room for more.
};

/// In PEM form. They may be one file.
struct TlsFiles {
  std::filesystem::path certificate;  ///< With any intermediate ones after it.
  std::filesystem::path key;
};

/// Bad input unless they hold a certificate and its key.
void check_tls_files(const TlsFiles& files);

struct HttpOptions {
  std::string host;
  int port = 0;  ///< 0 picks a free one.

  /// A further one displaces the connection that has been silent for longest, of those that await no answer.
  size_t max_connections = 0;
  size_t max_body_bytes = 0;

  /// Of all large bodies that are arriving or waiting for their handler. Beyond it, the slowest to arrive gets 429.
  size_t max_upload_bytes = size_t{256} << 20;
  HttpTimeouts timeouts;
  std::optional<TlsFiles> tls;
};

/// HTTP/1.1 with keep-alive, on Boost.Beast. One thread serves every connection and never waits for any. Bodies are
/// handled on three more, by size, so that none waits behind far larger ones, and the largest are handled one at a
/// time.
class HttpServer {
 public:
  /// Listens at once, or throws.
  HttpServer(const HttpOptions& options, HttpHandlers handlers);

  /// Gives responses that are under way a moment to finish, and then hangs up.
  ~HttpServer();

  int port() const;

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace lockstep
