#pragma once

#include <cerrno>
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

/// A failure whose message is written for the user: it names the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

/// An Error as a plain value, to cross threads and processes.
struct Failure {
  ErrorKind kind = ErrorKind::Environment;
  std::string message;
};

inline Failure to_failure(const std::exception& exception) {
  const auto* error = dynamic_cast<const Error*>(&exception);
  return {error != nullptr ? error->kind() : ErrorKind::Environment, exception.what()};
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
