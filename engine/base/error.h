#pragma once

#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#include <fmt/core.h>

namespace lockstep {

/// Whose problem an error is. The values are the programs' exit codes.
enum class ErrorKind {
  Environment = 1,  ///< A host, a download, a device or a check failed.
  BadInput = 2,     ///< Options, hostfile, checkpoint or prompt, or a plan that does not fit.
  Fault = 3,        ///< The job or the request failed while running.
};

/// The causes that code tells apart. Messages are for people alone.
enum class ErrorCode : uint8_t {
  Other,
  PromptTooLong,  ///< A shorter prompt would be taken.
  CrashesRanks,   ///< The request crashed a rank twice, and was given up. The job goes on.
  ModelLost,      ///< The model that a job is pinned to has changed or is gone, so another attempt would not help.
  StartFailed,    ///< The login to a host worked, and Lockstep could not be started there.
};

/// An Error as a plain value, to cross threads and processes.
struct Failure {
  ErrorKind kind = ErrorKind::Environment;
  std::string message;
  ErrorCode code = ErrorCode::Other;
};

/// A failure whose message is written for the user: it names the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, ErrorCode code = ErrorCode::Other)
      : std::runtime_error(message), kind_(kind), code_(code) {}
  explicit Error(const Failure& failure) : Error(failure.kind, failure.message, failure.code) {}

  ErrorKind kind() const { return kind_; }
  ErrorCode code() const { return code_; }

 private:
  ErrorKind kind_;
  ErrorCode code_;
};

inline Failure to_failure(const std::exception& exception) {
  const auto* error = dynamic_cast<const Error*>(&exception);
  return error != nullptr ? Failure{error->kind(), error->what(), error->code()} : Failure{.message = exception.what()};
}

template <typename... Args>
[[nodiscard]] Error bad_input(fmt::format_string<Args...> format, Args&&... args) {
  return {ErrorKind::BadInput, fmt::format(format, std::forward<Args>(args)...)};
}

template <typename... Args>
[[nodiscard]] Error environment_error(fmt::format_string<Args...> format, Args&&... args) {
  return {ErrorKind::Environment, fmt::format(format, std::forward<Args>(args)...)};
}

/// An environment error that ends with the description of `errno`.
template <typename... Args>
[[nodiscard]] Error system_error(fmt::format_string<Args...> format, Args&&... args) {
  const std::string cause = std::generic_category().message(errno);
  return {ErrorKind::Environment, fmt::format(format, std::forward<Args>(args)...) + ": " + cause};
}

}  // namespace lockstep
