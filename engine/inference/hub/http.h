#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/error.h"

namespace lockstep {

/// A failure of the network or of a server, which may pass.
class NetworkError : public Error {
 public:
  explicit NetworkError(const std::string& message) : Error(ErrorKind::Environment, message) {}
};

struct IncomingResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  ///< Names in lower case.
  std::string redirect;                        ///< The absolute address to try instead, if there is one.

  /// Empty if it is absent.
  std::string header(const std::string& name) const;
};

struct OutgoingRequest {
  std::string url;
  std::vector<std::string> headers;
  std::chrono::seconds timeout{10};  ///< How long the server may be silent.
  /// Receives the body of a successful response, piece by piece. Without it, the request is a HEAD.
  std::function<void(const IncomingResponse&, std::string_view)> on_body;
  /// Called at least once a second. Either callback may throw to end the request.
  std::function<void()> on_tick;
};

/// Sends requests one at a time and keeps connections open between them. It follows no redirects, since the caller
/// decides who sees its credentials.
class HttpClient {
 public:
  HttpClient();

  /// Throws a NetworkError unless a whole response arrives.
  IncomingResponse send(const OutgoingRequest& request);

 private:
  std::unique_ptr<void, void (*)(void*)> curl_;
};

/// "https://host:port" of an address.
std::string_view origin_of(std::string_view url);

/// Percent-encodes one part of an address's path.
std::string escape_url_part(std::string_view part);

}  // namespace lockstep
