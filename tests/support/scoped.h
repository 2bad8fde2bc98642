#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <sys/resource.h>

namespace lockstep::test {

/// Sets a variable until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(std::string name, const std::string& value);
  ~ScopedVariable();
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  std::string name_;
  std::optional<std::string> before_;
};

/// Stands in for a disk that fills: until the end of the scope, this process cannot make a file longer than that.
class ScopedFileLimit {
 public:
  explicit ScopedFileLimit(uint64_t bytes);
  ~ScopedFileLimit();
  ScopedFileLimit(const ScopedFileLimit&) = delete;
  ScopedFileLimit& operator=(const ScopedFileLimit&) = delete;

 private:
  rlimit before_{};
  void (*handler_)(int);
};

}  // namespace lockstep::test
