#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tuple>

/// Describes a struct that crosses a process boundary, field by field, for wire.h. A list that misses a field of its
/// struct does not compile. A change here changes the wire format, and calls for a new kProtocolVersion.
namespace lockstep {

template <typename Struct>
struct Fields;

#define LOCKSTEP_FIELDS(Struct, ...)                              \
  template <>                                                     \
  struct Fields<Struct> {                                         \
    static constexpr std::string_view kName = #Struct;            \
    static constexpr std::string_view kFieldNames = #__VA_ARGS__; \
    static auto of([[maybe_unused]] auto& self) {                 \
      __VA_OPT__(auto& [__VA_ARGS__] = self;)                     \
      return std::tie(__VA_ARGS__);                               \
    }                                                             \
  }

/// The fields after this many are left out when they are empty, and are empty when they are left out.
template <typename Struct>
inline constexpr size_t kRequiredFields = SIZE_MAX;

/// The first and the last value of an enumeration. Others are refused on arrival, since they may index a table.
template <typename Enum>
struct Values {};

#define LOCKSTEP_VALUES(Enum, First, Last)      \
  template <>                                   \
  struct Values<Enum> {                         \
    static constexpr Enum kFirst = Enum::First; \
    static constexpr Enum kLast = Enum::Last;   \
  }

}  // namespace lockstep
