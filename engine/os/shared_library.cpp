#include "engine/os/shared_library.h"

#include <dlfcn.h>

#include "engine/base/error.h"

namespace lockstep {

SharedLibrary::SharedLibrary(const std::vector<std::string>& candidates, std::string purpose)
    : purpose_(std::move(purpose)) {
  std::string first_cause;
  for (const std::string& candidate : candidates) {
    handle_ = ::dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (first_cause.empty()) first_cause = ::dlerror();
  }
  throw environment_error("Cannot load {}: {}", purpose_, first_cause);
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = ::dlsym(handle_, name);
  if (address == nullptr) throw environment_error("{} is too old: it lacks {}.", purpose_, name);
  return address;
}

}  // namespace lockstep
