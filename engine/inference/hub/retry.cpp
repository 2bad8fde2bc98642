#include "engine/inference/hub/retry.h"

#include <algorithm>
#include <string>

#include <curl/curl.h>

#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr int kMaxRetries = 5;
constexpr std::chrono::seconds kLongestBackoff{8};
constexpr std::chrono::seconds kLongestWait{600};  // The hub counts requests over five minutes.

// The header lists limits as `"api";r=0;t=55`: the requests that remain, and the seconds until there are more.
std::optional<std::chrono::seconds> wait_for_quota(std::string limits) {
  std::erase(limits, ' ');
  std::optional<std::chrono::seconds> longest;
  for (const std::string_view limit : split_at(limits, ',')) {
    const auto parameters = split_at(limit, ';');
    if (std::ranges::count(parameters, "r=0") == 0) continue;
    for (const std::string_view parameter : parameters) {
      const std::optional<int> seconds = parameter.starts_with("t=") ? parse_digits(parameter.substr(2)) : std::nullopt;
      if (seconds) longest = std::max(longest, std::optional(std::chrono::seconds(*seconds + 1LL)));  // rounded up
    }
  }
  return longest;
}

}  // namespace

bool is_transient(const IncomingResponse& response) {
  return response.status >= 500 || response.status == 408 || response.status == 429;
}

std::optional<std::chrono::seconds> requested_wait(const IncomingResponse& response,
                                                   std::chrono::system_clock::time_point now) {
  if (const auto wait = wait_for_quota(response.header("ratelimit")); wait && response.status == 429) return wait;
  const std::string retry_after = response.header("retry-after");
  if (const std::optional<int> seconds = parse_digits(retry_after)) return std::chrono::seconds(*seconds);
  const time_t date = curl_getdate(retry_after.c_str(), nullptr);
  if (date < 0) return std::nullopt;
  return std::chrono::seconds(std::max<time_t>(date - std::chrono::system_clock::to_time_t(now), 0));
}

std::optional<std::chrono::seconds> wait_before_retry(const IncomingResponse& response, int retries,
                                                      std::chrono::system_clock::time_point now) {
  if (!is_transient(response) || retries >= kMaxRetries) return std::nullopt;
  const std::chrono::seconds backoff = std::min(std::chrono::seconds(1 << retries), kLongestBackoff);
  const std::chrono::seconds wait = requested_wait(response, now).value_or(backoff);
  return wait <= kLongestWait ? std::optional(wait) : std::nullopt;
}

}  // namespace lockstep
