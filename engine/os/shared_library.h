#pragma once

#include <string>
#include <vector>

namespace lockstep {

/// A library loaded at run time. It stays loaded, since drivers leave threads and exit handlers behind.
class SharedLibrary {
 public:
  /// Loads the first of `candidates` (names or paths) that loads, or throws an environment error about `purpose`.
  SharedLibrary(const std::vector<std::string>& candidates, std::string purpose);

  /// Throws if the library lacks the function.
  template <typename Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

 private:
  void* symbol(const char* name) const;

  void* handle_ = nullptr;
  std::string purpose_;
};

}  // namespace lockstep
