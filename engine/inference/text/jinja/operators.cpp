#include "engine/inference/text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/jinja/format.h"
#include "engine/inference/text/jinja/print.h"
#include "engine/inference/text/jinja/work.h"

namespace lockstep::jinja {
namespace {

Error mismatch(std::string_view name, const Value& left, const Value& right) {
  return bad_input("'{}' does not apply to {} and {}", name, left.describe(), right.describe());
}

bool is_sequence(const Value& value) { return value.is(Kind::String) || value.is(Kind::List); }

Value list_like(const Value& model, List items) {
  return model.is_tuple() ? Value::tuple(std::move(items)) : Value(std::move(items));
}

/// A string's characters by position, without making a value of each.
class Characters {
 public:
  explicit Characters(MarkedView text) : text_(text) {
    WorkLimit::charge(std::ssize(text) * int64_t{sizeof(uint32_t)});
    utf8::for_each(text.bytes(),
                   [&](char32_t, std::string_view bytes) { starts_.push_back(starts_.back() + bytes.size()); });
  }

  size_t size() const { return starts_.size() - 1; }
  MarkedView operator[](size_t at) const { return text_.substr(starts_[at], starts_[at + 1] - starts_[at]); }

 private:
  MarkedView text_;
  std::vector<uint32_t> starts_{0};
};

Value integer_arithmetic(std::string_view name, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflow = false;
  if (name == "+") {
    overflow = __builtin_add_overflow(left, right, &result);
  } else if (name == "-") {
    overflow = __builtin_sub_overflow(left, right, &result);
  } else if (name == "*") {
    overflow = __builtin_mul_overflow(left, right, &result);
  } else if (left == std::numeric_limits<int64_t>::min()) {
    overflow = true;
  } else {
    const bool rounds_up = left % right != 0 && (left < 0) != (right < 0);  // C++ truncates, and Python floors.
    result = name == "//" ? left / right - int64_t{rounds_up} : left % right + (rounds_up ? right : 0);
  }
  if (overflow) throw bad_input("an integer grows beyond 64 bits");
  return Value(result);
}

Value power(const Value& base, const Value& exponent) {
  if (base.number() == 0 && exponent.number() < 0) throw bad_input("a number is divided by zero");
  if (!base.is_integral() || !exponent.is_integral() || exponent.integer() < 0) {
    return Value(std::pow(base.number(), exponent.number()));
  }
  int64_t result = 1;
  int64_t square = base.integer();
  for (int64_t bits = exponent.integer(); bits > 0; bits /= 2) {
    if (bits % 2 != 0) result = integer_arithmetic("*", result, square).integer();
    if (bits > 1) square = integer_arithmetic("*", square, square).integer();
  }
  return Value(result);
}

Value arithmetic(std::string_view name, const Value& left, const Value& right) {
  if (name == "**") return power(left, right);
  const double a = left.number();
  const double b = right.number();
  if (b == 0 && (name.starts_with('/') || name == "%")) throw bad_input("a number is divided by zero");
  if (name == "/") return Value(a / b);
  if (left.is_integral() && right.is_integral()) return integer_arithmetic(name, left.integer(), right.integer());
  if (name == "+") return Value(a + b);
  if (name == "-") return Value(a - b);
  if (name == "*") return Value(a * b);
  const double truncated = std::fmod(a, b);  // Exact, but with the sign of `a` where Python has that of `b`.
  const double rest = truncated != 0 && (truncated < 0) != (b < 0) ? truncated + b : std::copysign(truncated, b);
  return Value(name == "%" ? rest : std::copysign(std::round((a - rest) / b), a / b));
}

Value join_texts(const Value& left, const Value& right) {
  MarkedText text(left.text());
  text.append(right.text());
  return Value(std::move(text));
}

Value concatenate(const Value& left, const Value& right) {
  if (left.is(Subtype::Markup) || right.is(Subtype::Markup)) {
    return join_texts(escape_html(left), escape_html(right)).as(Subtype::Markup);
  }
  if (left.is(Kind::String)) return join_texts(left, right);
  List items = left.list();
  items.insert(items.end(), right.list().begin(), right.list().end());
  return list_like(left, std::move(items));
}

Value repeat(const Value& sequence, int64_t count) {
  MarkedText text;
  List items;
  const bool is_string = sequence.is(Kind::String);
  for (int64_t i = 0; i < count && !(is_string ? sequence.string().empty() : sequence.list().empty()); ++i) {
    if (is_string) {
      append(text, sequence.text());
    } else {
      for (const Value& item : sequence.list()) append(items, item);
    }
  }
  return is_string ? Value(std::move(text)) : list_like(sequence, std::move(items));
}

bool contains(const Value& container, const Value& part) {
  if (container.is(Kind::String)) return utf8::find(container.string(), part.string()) != std::string_view::npos;
  if (container.is(Kind::Dict)) return container.find(part) != nullptr;
  return !container.is(Kind::Undefined) && std::ranges::find(container.list(), part) != container.list().end();
}

template <typename Sequence>
Value item_at(const Sequence& items, int64_t index) {
  const int64_t position = index < 0 ? index + std::ssize(items) : index;
  if (position < 0 || position >= std::ssize(items)) return Value::undefined(fmt::format("[{}]", index));
  return Value(items[position]);
}

/// Calls `take(position)` for each position of a slice of `size` items.
template <typename Taker>
void for_each_in_slice(int64_t size, const Value& start, const Value& stop, const Value& step, const Taker& take) {
  const int64_t stride = step.is(Kind::None) ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) throw bad_input("a slice has a step of zero");

  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto bound = [&](const Value& given, bool is_upper) {
    if (given.is(Kind::None)) return is_upper ? highest : lowest;
    return std::clamp(given.integer() < 0 ? given.integer() + size : given.integer(), lowest, highest);
  };
  const int64_t end = bound(stop, stride > 0);
  for (int64_t i = bound(start, stride < 0); stride > 0 ? i < end : i > end; i += stride) take(i);
}

}  // namespace

bool is_less(const Value& left, const Value& right) {
  if (left.is_integral() && right.is_integral()) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) return left.number() < right.number();
  if (left.kind() != right.kind() || !is_sequence(left)) throw mismatch("<", left, right);
  if (left.is(Kind::String)) return left.string() < right.string();
  const auto [mine, theirs] = std::ranges::mismatch(left.list(), right.list());
  return theirs != right.list().end() && (mine == left.list().end() || is_less(*mine, *theirs));
}

int64_t length_of(const Value& value) {
  if (value.is(Kind::List)) return std::ssize(value.list());
  if (value.is(Kind::Dict)) return std::ssize(value.dict());
  return value.is(Kind::String) ? utf8::count(value.string()) : std::ssize(value.items());
}

Value apply_operator(std::string_view name, const Value& left, const Value& right) {
  if (name == "==" || name == "!=") return Value((left == right) == (name == "=="));
  if (name == "in" || name == "not in") return Value(contains(right, left) == (name == "in"));
  if (name == "<" || name == "<=") return Value(is_less(left, right) || (name == "<=" && left == right));
  if (name == ">" || name == ">=") return Value(is_less(right, left) || (name == ">=" && left == right));
  if (name == "~") return join_texts(to_text(left), to_text(right));
  if (name == "%" && left.is(Kind::String)) return format_with_percent(left.text(), right);
  if (left.is_number() && right.is_number()) return arithmetic(name, left, right);
  if (name == "+" && left.kind() == right.kind() && is_sequence(left)) return concatenate(left, right);
  if (name == "*" && is_sequence(left) && right.is_integral()) return repeat(left, right.integer());
  if (name == "*" && is_sequence(right) && left.is_integral()) return repeat(right, left.integer());
  throw mismatch(name, left, right);
}

Value subscript(const Value& object, const Value& key) {
  if (object.is(Kind::Undefined)) throw bad_input("{} has no parts", object.describe());
  if (object.is(Kind::Dict)) {
    if (const Value* entry = object.find(key)) return *entry;
  } else if (object.is(Kind::Namespace) && key.is(Kind::String)) {
    if (const auto member = object.members().find(key.string()); member != object.members().end()) {
      return member->second;
    }
  } else if (object.is(Kind::List) && key.is_integral()) {
    return item_at(object.list(), key.integer());
  } else if (object.is(Kind::String) && key.is_integral()) {
    return item_at(Characters(object.text()), key.integer());
  } else if (object.is(Subtype::Group) && (key == Value("grouper") || key == Value("list"))) {
    return object.list()[key.string() == "grouper" ? 0 : 1];
  }
  return Value::undefined(key.is(Kind::String) ? key.string() : "item");
}

Value slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!is_sequence(object)) throw bad_input("{} cannot be sliced", object.describe());
  if (object.is(Kind::List)) {
    const List& items = object.list();
    List chosen;
    for_each_in_slice(std::ssize(items), start, stop, step, [&](int64_t at) { chosen.push_back(items[at]); });
    return list_like(object, std::move(chosen));
  }
  const Characters characters(object.text());
  MarkedText chosen;
  for_each_in_slice(std::ssize(characters), start, stop, step, [&](int64_t at) { append(chosen, characters[at]); });
  return Value(std::move(chosen));
}

}  // namespace lockstep::jinja
