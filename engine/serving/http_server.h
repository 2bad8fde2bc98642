#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "engine/serving/api_error.h"

namespace lockstep {

/// A request whose head has arrived. It lives until its response has been sent.
struct HttpRequest {
  std::string method;
  std::string path;
  std::map<std::string, std::string> headers;  ///< Names are in lower case.

  /// Reads a POST's body, once. Throws an ApiError if that is too long, too slow or incomplete.
  std::function<std::string()> read_body;
  std::function<bool()> client_left;

  /// Empty if there is none.
  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
};

struct HttpResponse {
  /// Sends a piece at once. Throws ClientLeft if it cannot.
  using Write = std::function<void(std::string_view)>;

  HttpStatus status = HttpStatus::Ok;
  std::string body;
  std::string content_type = "application/json";
  std::map<std::string, std::string> headers;
  std::function<void(const Write&)> stream;  ///< In place of `body`. It runs once the head has been sent.
};

/// How long a client may take.
struct HttpPatience {
  std::chrono::milliseconds head = std::chrono::seconds(30);
  std::chrono::milliseconds body = std::chrono::seconds(60);
  std::chrono::milliseconds reading = std::chrono::seconds(60);  ///< To make room for more of the response.
};

struct HttpOptions {
  std::string host;
  int port = 0;             ///< 0 picks a free one.
  int max_connections = 0;  ///< Later ones wait in the system's backlog.
  size_t max_body_bytes = 0;
  HttpPatience patience;
};

/// HTTP/1.1 by cpp-httplib. Each connection has a thread of its own, so none waits for another, and carries one
/// request, so the unread body of a refused request is never taken for the next.
class HttpServer {
 public:
  /// Called from many threads at once. It may throw only ClientLeft.
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  /// Words the refusal of a head that is malformed, too long or too slow.
  using Refuser = std::function<HttpResponse(const ApiError&)>;

  /// Listens at once, or throws.
  HttpServer(const HttpOptions& options, Handler handler, Refuser refuser);

  /// Gives responses that are under way a moment to finish, and then hangs up.
  ~HttpServer();

  int port() const;

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace lockstep
