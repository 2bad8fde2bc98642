#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "engine/os/unique_fd.h"
#include "engine/serving/http/api_error.h"

namespace lockstep {

/// What is known of one HTTP request when it ends. It holds no text of a prompt or an answer, and so no error's
/// message.
struct RequestRecord {
  using Clock = std::chrono::steady_clock;

  std::string method;
  std::string path;
  std::string key_name;      ///< Empty unless it has presented a named key.
  std::string stream_error;  ///< The code of a failure after the status was sent.
  Clock::time_point arrival = Clock::now();
  bool is_answered = false;   ///< It was a call, and all its choices have ended.
  bool is_scored = false;     ///< The model has scored its prompt, perhaps without generating.
  int64_t prompt_tokens = 0;  ///< Of the choices that have ended, as are the next two.
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;

  double seconds() const { return std::chrono::duration<double>(Clock::now() - arrival).count(); }
};

/// Appends a line of JSON for each request to a file.
class RequestLog {
 public:
  /// A new file is for this user alone. One that cannot be opened is an error.
  explicit RequestLog(const std::filesystem::path& file);

  /// There is no status if the client left before the response began. A line for which a disk or a pipe has no room is
  /// dropped, so that no call fails or waits for it.
  void write(const RequestRecord& record, std::optional<HttpStatus> status) const;

 private:
  UniqueFd file_;
};

}  // namespace lockstep
