#pragma once

#include <variant>

namespace lockstep {

/// Joins lambdas into one visitor for std::visit.
template <typename... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};

template <typename... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

template <typename... Wanted, typename Variant>
bool holds_any_of(const Variant& variant) {
  return (std::holds_alternative<Wanted>(variant) || ...);
}

}  // namespace lockstep
