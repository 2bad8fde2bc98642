#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"

namespace lockstep::jinja {
namespace {

using Predicate = bool (*)(const Value& subject, const Arguments& arguments);

template <Kind... Kinds>
bool is_one_of(const Value& subject, const Arguments& /*arguments*/) {
  return (subject.is(Kinds) || ...);
}

bool is_defined(const Value& subject, const Arguments& /*arguments*/) { return !subject.is(Kind::Undefined); }

template <bool Truth>
bool is_exactly(const Value& subject, const Arguments& /*arguments*/) {
  return subject.is(Kind::Boolean) && subject.truth() == Truth;
}

template <bool Odd>
bool has_parity(const Value& subject, const Arguments& /*arguments*/) {
  return (subject.integer() % 2 != 0) == Odd;
}

bool is_divisible(const Value& subject, const Arguments& arguments) {
  return !apply_operator("%", subject, arguments.get(0, "num")).truth();
}

bool is_same(const Value& subject, const Arguments& arguments) {
  const Value other = arguments.get(0, "other");
  return subject.kind() == other.kind() && subject == other;
}

}  // namespace

bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments) {
  static const std::map<std::string_view, std::string_view> kOperators = {
      {"eq", "=="}, {"equalto", "=="}, {"==", "=="}, {"ne", "!="}, {"!=", "!="},         {"lt", "<"},
      {"<", "<"},   {"lessthan", "<"}, {"le", "<="}, {"<=", "<="}, {"greaterthan", ">"}, {"gt", ">"},
      {">", ">"},   {"ge", ">="},      {">=", ">="}, {"in", "in"}};
  static const std::map<std::string_view, Predicate> kPredicates = {
      {"boolean", is_one_of<Kind::Boolean>},
      {"defined", is_defined},
      {"divisibleby", is_divisible},
      {"even", has_parity<false>},
      {"false", is_exactly<false>},
      {"float", is_one_of<Kind::Float>},
      {"integer", is_one_of<Kind::Integer>},
      {"iterable", is_one_of<Kind::String, Kind::List, Kind::Dict, Kind::Undefined>},
      {"mapping", is_one_of<Kind::Dict>},
      {"none", is_one_of<Kind::None>},
      {"number", is_one_of<Kind::Boolean, Kind::Integer, Kind::Float>},
      {"odd", has_parity<true>},
      {"sameas", is_same},
      {"sequence", is_one_of<Kind::String, Kind::List, Kind::Dict, Kind::Undefined>},
      {"string", is_one_of<Kind::String>},
      {"true", is_exactly<true>},
      {"undefined", is_one_of<Kind::Undefined>},
  };
  if (const auto comparison = kOperators.find(name); comparison != kOperators.end()) {
    return apply_operator(comparison->second, subject, arguments.get(0, "other")).truth();
  }
  return look_up(kPredicates, "test", name)(subject, arguments);
}

}  // namespace lockstep::jinja
