#pragma once

#include <memory>
#include <type_traits>

#include <libssh/libssh.h>

namespace lockstep {

template <auto kFree>
struct LibsshDeleter {
  template <typename T>
  void operator()(T* handle) const {
    kFree(handle);
  }
};

/// Owns one of libssh's objects.
template <typename Pointer, auto kFree>
using LibsshHandle = std::unique_ptr<std::remove_pointer_t<Pointer>, LibsshDeleter<kFree>>;

using SessionHandle = LibsshHandle<ssh_session, ssh_free>;
using KeyHandle = LibsshHandle<ssh_key, ssh_key_free>;

}  // namespace lockstep
