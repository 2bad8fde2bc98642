#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <sys/types.h>

#include "engine/serving/http/api_error.h"

/// Requests and responses as plain values, and the checks of a request that need no socket.
namespace lockstep {

struct HttpResponse {
  /// Gives the next piece of a body, an empty one if none is ready, and nothing at the end. It is asked only when the
  /// client has taken the piece before. If it throws, the connection is cut, so the client sees an incomplete body.
  using Source = std::function<std::optional<std::string>()>;

  HttpStatus status = HttpStatus::Ok;
  std::string body;
  std::string content_type = "application/json";
  std::map<std::string, std::string> headers;
  Source rest;  ///< If `body` is only the beginning.
};

/// What a route settles for the rest of a request's life, however that ends.
struct HttpExchange {
  std::map<std::string, std::string> headers;  ///< They join those of its response.

  /// Words a refusal, in place of the server's handler. A worker may call it.
  std::function<HttpResponse(const std::exception&)> refuse;

  /// Is told once the response has been written, or the connection has closed, with the status if one was sent.
  std::function<void(std::optional<HttpStatus>)> ended;
};

/// The head of a request.
struct HttpRequest {
  std::string method;
  std::string path;                            ///< Decoded, and without the query.
  std::map<std::string, std::string> headers;  ///< Names are in lower case.
  std::optional<uid_t> user;                   ///< Who sent it, if that is known to be a user of this computer.
  std::shared_ptr<HttpExchange> exchange = std::make_shared<HttpExchange>();

  /// Empty if there is none.
  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
};

inline constexpr size_t kMaxHeadBytes = size_t{64} << 10;

/// Finds the end of a request's head as its bytes arrive.
class HeadScanner {
 public:
  /// `input` is all that has arrived. Returns the size of the head once that is complete. Throws an ApiError if the
  /// head or one of its lines is too long.
  std::optional<size_t> scan(std::string_view input);

 private:
  size_t scanned_ = 0;
  size_t line_start_ = 0;
  bool has_long_line_ = false;
};

/// "/a b" of "/a%20b?c".
std::string path_of_target(std::string_view target);

/// Undoes gzip or deflate. Throws an ApiError if the body is damaged, or would be longer than `max_bytes`.
std::string decompress_body(std::string_view body, size_t max_bytes);

[[nodiscard]] ApiError malformed_head();
[[nodiscard]] ApiError damaged_body();
[[nodiscard]] ApiError body_too_large(size_t max_bytes);

}  // namespace lockstep
