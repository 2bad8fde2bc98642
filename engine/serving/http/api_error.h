#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace lockstep {

/// The HTTP statuses of the API.
enum class HttpStatus : uint16_t {
  Ok = 200,
  BadRequest = 400,
  Unauthorized = 401,
  Forbidden = 403,
  NotFound = 404,
  MethodNotAllowed = 405,
  RequestTimeout = 408,
  LengthRequired = 411,
  ContentTooLarge = 413,
  UriTooLong = 414,
  UnsupportedMediaType = 415,
  TooManyRequests = 429,
  HeadTooLarge = 431,
  InternalError = 500,
  Unavailable = 503,
};

/// Why a call is refused or has failed. The message is for a person, `code` for a program, and `field` names the part
/// of the request that is at fault, if one is.
struct ApiError : std::runtime_error {
  ApiError(HttpStatus http_status, std::string error_code, const std::string& message, std::string field_name = "")
      : std::runtime_error(message), status(http_status), code(std::move(error_code)), field(std::move(field_name)) {}

  HttpStatus status;
  std::string code;
  std::string field;
};

[[nodiscard]] inline ApiError server_is_stopping() {
  return {HttpStatus::Unavailable, "stopped", "The server is stopping."};
}

}  // namespace lockstep
