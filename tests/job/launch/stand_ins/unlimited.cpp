// Preloaded, it plays a host that may lock any amount of memory. Not even root may raise that limit in a container.

#include <sys/resource.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
extern "C" int getrlimit(__rlimit_resource_t resource, rlimit* limit) noexcept {
  if (resource != RLIMIT_MEMLOCK) return ::prlimit(0, static_cast<__rlimit_resource>(resource), nullptr, limit);
  *limit = {RLIM_INFINITY, RLIM_INFINITY};
  return 0;
}
