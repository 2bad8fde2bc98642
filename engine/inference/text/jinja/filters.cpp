#include <algorithm>
#include <cmath>
#include <optional>

#include "engine/inference/text/jinja/builtins.h"
#include "engine/inference/text/jinja/numbers.h"
#include "engine/inference/text/jinja/operators.h"

namespace lockstep::jinja {
namespace {

Value with_default(const Value& subject, const Arguments& arguments) {
  const bool lacking = subject.is(Kind::Undefined) || (arguments.get(1, "boolean").truth() && !subject.truth());
  return lacking ? arguments.get(0, "default_value", Value("")) : subject;
}

/// Unlike a dot, it does not look among a dictionary's entries.
Value member_named(const Value& subject, const Arguments& arguments) {
  const Value name = arguments.get(0, "name");
  return subject.is(Kind::Dict) ? Value::undefined(name.string()) : subscript(subject, name);
}

std::optional<double> number_in(const Value& subject) {
  if (subject.is(Kind::String)) return parse_float(subject.string());
  return subject.is_number() || subject.is(Kind::Undefined) ? std::optional(subject.number()) : std::nullopt;
}

Value to_float(const Value& subject, const Arguments& arguments) {
  const std::optional<double> number = number_in(subject);
  return number ? Value(*number) : arguments.get(0, "default", Value(0.0));
}

Value to_integer(const Value& subject, const Arguments& arguments) {
  if (subject.is_integral()) return Value(subject.integer());
  if (subject.is(Kind::String)) {
    if (const auto integer = parse_integer(subject.string(), arguments.integer(1, "base", 10))) return Value(*integer);
  }
  const double number = number_in(subject).value_or(NAN);
  if (!std::isfinite(number)) return arguments.get(0, "default", Value(int64_t{0}));
  if (std::abs(number) >= 0x1p63) throw bad_input("an integer grows beyond 64 bits");
  return Value(static_cast<int64_t>(number));
}

Value absolute(const Value& subject, const Arguments& /*arguments*/) {
  if (!subject.is_integral()) return Value(std::abs(subject.number()));
  return apply_operator(subject.integer() < 0 ? "-" : "+", Value(int64_t{0}), subject);
}

Value rounded(const Value& subject, const Arguments& arguments) {
  constexpr int64_t kMaxDigits = 300;
  const int64_t digits = std::clamp(arguments.integer(0, "precision", 0), -kMaxDigits, kMaxDigits);
  const std::string method = arguments.get(1, "method", Value("common")).string();
  const double number = subject.number();
  const double scale = std::pow(10.0, std::abs(digits));
  if (method == "ceil" || method == "floor") {
    const double scaled = digits < 0 ? number / scale : number * scale;
    const double whole = (method == "ceil" ? std::ceil(scaled) : std::floor(scaled)) + 0.0;  // Never -0.
    return Value(digits < 0 ? whole * scale : whole / scale);
  }
  if (method != "common") throw bad_input("a number is rounded by 'common', 'ceil' or 'floor'");
  if (digits >= 0 && subject.is_integral()) return Value(subject.integer());
  // Printing rounds the exact value, as Python does. Scaling would round it twice.
  const Value result(digits >= 0 ? parse_float(fmt::format("{:.{}f}", number, digits)).value_or(number)
                                 : std::nearbyint(number / scale) * scale);
  return subject.is_integral() ? to_integer(result, {}) : result;
}

const Builtins& all_filters() {
  static const Builtins kFilters = [] {
    Builtins filters = {{"abs", absolute},   {"attr", member_named}, {"d", with_default}, {"default", with_default},
                        {"float", to_float}, {"int", to_integer},    {"round", rounded}};
    filters.insert(sequence_filters().begin(), sequence_filters().end());
    filters.insert(text_filters().begin(), text_filters().end());
    return filters;
  }();
  return kFilters;
}

}  // namespace

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments) {
  return look_up(all_filters(), "filter", name)(subject, arguments);
}

bool is_filter(std::string_view name) { return all_filters().contains(name); }

}  // namespace lockstep::jinja
