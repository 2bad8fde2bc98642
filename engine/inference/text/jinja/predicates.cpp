#include "engine/inference/text/jinja/builtins.h"
#include "engine/inference/text/jinja/operators.h"
#include "engine/inference/text/jinja/print.h"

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
  return apply_operator("%", subject, Value(int64_t{2})).number() == (Odd ? 1 : 0);
}

bool is_divisible(const Value& subject, const Arguments& arguments) {
  return !apply_operator("%", subject, arguments.get(0, "num")).truth();
}

bool is_same(const Value& subject, const Arguments& arguments) {
  const Value other = arguments.get(0, "other");
  return subject.kind() == other.kind() && subject == other;
}

bool is_callable(const Value& subject, const Arguments& /*arguments*/) {
  return subject.is(Kind::Function) || subject.is(Kind::Undefined) || subject.is(Subtype::Loop) ||
         subject.is(Subtype::Joiner);
}

bool is_escaped(const Value& subject, const Arguments& /*arguments*/) { return subject.is(Subtype::Markup); }

bool is_indexable(const Value& subject, const Arguments& arguments) {
  return is_one_of<Kind::String, Kind::List, Kind::Dict, Kind::Undefined>(subject, arguments) &&
         !subject.is(Subtype::Generator);
}

template <bool Upper>
bool is_in_case(const Value& subject, const Arguments& /*arguments*/) {
  return call_method(Upper ? "isupper" : "islower", to_text(subject), {}).truth();
}

bool names_filter(const Value& subject, const Arguments& /*arguments*/) {
  return subject.is(Kind::String) && is_filter(subject.string());
}

bool names_test(const Value& subject, const Arguments& arguments);

const std::map<std::string_view, std::string_view>& comparison_tests() {
  static const std::map<std::string_view, std::string_view> kOperators = {
      {"eq", "=="}, {"equalto", "=="}, {"==", "=="}, {"ne", "!="}, {"!=", "!="},         {"lt", "<"},
      {"<", "<"},   {"lessthan", "<"}, {"le", "<="}, {"<=", "<="}, {"greaterthan", ">"}, {"gt", ">"},
      {">", ">"},   {"ge", ">="},      {">=", ">="}, {"in", "in"}};
  return kOperators;
}

const std::map<std::string_view, Predicate>& predicates() {
  static const std::map<std::string_view, Predicate> kPredicates = {
      {"boolean", is_one_of<Kind::Boolean>},
      {"callable", is_callable},
      {"defined", is_defined},
      {"divisibleby", is_divisible},
      {"escaped", is_escaped},
      {"even", has_parity<false>},
      {"false", is_exactly<false>},
      {"filter", names_filter},
      {"float", is_one_of<Kind::Float>},
      {"integer", is_one_of<Kind::Integer>},
      {"iterable", is_one_of<Kind::String, Kind::List, Kind::Dict, Kind::Undefined>},
      {"lower", is_in_case<false>},
      {"mapping", is_one_of<Kind::Dict>},
      {"none", is_one_of<Kind::None>},
      {"number", is_one_of<Kind::Boolean, Kind::Integer, Kind::Float>},
      {"odd", has_parity<true>},
      {"sameas", is_same},
      {"sequence", is_indexable},
      {"string", is_one_of<Kind::String>},
      {"test", names_test},
      {"true", is_exactly<true>},
      {"undefined", is_one_of<Kind::Undefined>},
      {"upper", is_in_case<true>},
  };
  return kPredicates;
}

bool names_test(const Value& subject, const Arguments& /*arguments*/) {
  return subject.is(Kind::String) &&
         (comparison_tests().contains(subject.string()) || predicates().contains(subject.string()));
}

}  // namespace

bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments) {
  if (const auto comparison = comparison_tests().find(name); comparison != comparison_tests().end()) {
    return apply_operator(comparison->second, subject, arguments.get(0, "other")).truth();
  }
  return look_up(predicates(), "test", name)(subject, arguments);
}

}  // namespace lockstep::jinja
