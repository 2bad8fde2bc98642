#pragma once

#include <variant>
#include <vector>

namespace lockstep::test {

/// The values that hold that alternative, in order.
template <typename Wanted, typename Variant>
std::vector<Wanted> all_of_type(const std::vector<Variant>& values) {
  std::vector<Wanted> found;
  for (const Variant& value : values) {
    if (const auto* wanted = std::get_if<Wanted>(&value)) found.push_back(*wanted);
  }
  return found;
}

}  // namespace lockstep::test
