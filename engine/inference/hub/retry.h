#pragma once

#include <chrono>
#include <optional>

#include "engine/inference/hub/http.h"

namespace lockstep {

/// Whether the server is overloaded, failing or limiting our rate, so that a later request may succeed.
bool is_transient(const IncomingResponse& response);

/// The wait that a RateLimit or Retry-After header asks for.
std::optional<std::chrono::seconds> requested_wait(const IncomingResponse& response,
                                                   std::chrono::system_clock::time_point now);

/// How long to wait before repeating a request that has been repeated `retries` times, if at all: as its response
/// asks, or else by exponential backoff.
std::optional<std::chrono::seconds> wait_before_retry(const IncomingResponse& response, int retries,
                                                      std::chrono::system_clock::time_point now);

}  // namespace lockstep
