#include "engine/inference/text/jinja/format.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>

#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/jinja/builtins.h"
#include "engine/inference/text/jinja/numbers.h"
#include "engine/inference/text/jinja/operators.h"
#include "engine/inference/text/jinja/print.h"
#include "engine/inference/text/jinja/work.h"

namespace lockstep::jinja {
namespace {

constexpr int64_t kMaxPrecision = 1000;  // Of a number.

/// Reads a pattern from its start.
class PatternReader {
 public:
  explicit PatternReader(MarkedView pattern) : rest_(pattern) {}

  bool at_end() const { return rest_.size() == 0; }
  std::string_view rest() const { return rest_.bytes(); }

  MarkedView take(size_t bytes) {
    const MarkedView taken = rest_.substr(0, bytes);
    rest_ = rest_.substr(taken.size());
    return taken;
  }

  MarkedView take_until(std::string_view stops) { return take(rest().find_first_of(stops)); }

  /// The next byte if it is one of these, or else 0.
  char take_one_of(std::string_view choices) {
    return !at_end() && choices.find(rest().front()) != std::string_view::npos ? take(1).bytes().front() : '\0';
  }

  void expect(std::string_view byte) {
    if (take_one_of(byte) == 0) throw bad_input("a format lacks a '{}'", byte);
  }

  std::optional<int64_t> take_number() {
    const std::string_view digits = take(rest().find_first_not_of("0123456789")).bytes();
    if (digits.empty()) return std::nullopt;
    if (digits.size() > 9) throw bad_input("a number in a format is too large");
    return parse_integer(digits, 10);
  }

 private:
  MarkedView rest_;
};

/// How to write one value, in the terms of Python's format().
struct FormatSpec {
  MarkedView fill{" "};
  char align = 0;
  char sign = 0;
  int64_t width = 0;
  std::optional<int64_t> precision;
  char type = 0;
};

bool is_type(const FormatSpec& spec, std::string_view types) { return types.find(spec.type) != std::string_view::npos; }

std::string integer_digits(uint64_t magnitude, char type) {
  return fmt::format(fmt::runtime(std::string("{:") + (type == 0 ? 'd' : type) + "}"), magnitude);
}

std::string float_digits(double magnitude, const FormatSpec& spec) {
  const int64_t precision = spec.precision.value_or(6);
  if (precision > kMaxPrecision) throw bad_input("a format asks for more than {} digits", kMaxPrecision);
  WorkLimit::charge(precision * kLeastWeight);
  if (spec.type == 0 && !spec.precision) return to_text(Value(magnitude)).string();
  const std::string digits =
      fmt::format(fmt::runtime(std::string("{:.{}") + (spec.type == 0 ? 'g' : spec.type) + "}"), magnitude, precision);
  return spec.type == 0 && digits.find_first_not_of("0123456789") == std::string::npos ? digits + ".0" : digits;
}

/// With `=`, the padding goes between a number's sign and its digits.
Value aligned(std::string_view sign, MarkedView text, const FormatSpec& spec, char usual_align) {
  const char align = spec.align != 0 ? spec.align : usual_align;
  const int64_t spare = spec.width - std::ssize(sign) - utf8::count(text.bytes());
  MarkedText joined{std::string(sign)};
  append(joined, padded(text, spec.fill, align == '=' ? spare : 0, 0).text());
  if (align == '=') return Value(std::move(joined));
  const int64_t before = align == '^' ? spare / 2 : (align == '>' ? spare : 0);
  return padded(joined.view(), spec.fill, before, spare - before);
}

Value format_number(const Value& number, const FormatSpec& spec) {
  const bool as_integer = number.is_integral() && (spec.type == 0 || is_type(spec, "bdoxX"));
  if (!as_integer && spec.type != 0 && !is_type(spec, "eEfFgG")) {
    throw bad_input("the format '{}' does not apply to {}", spec.type, number.describe());
  }
  const bool negative = std::signbit(number.number()) && !std::isnan(number.number());
  const std::string sign = negative ? "-" : std::string(spec.sign == '+' || spec.sign == ' ' ? 1 : 0, spec.sign);
  std::string digits;
  if (as_integer) {
    const auto bits = static_cast<uint64_t>(number.integer());
    digits = integer_digits(negative ? 0 - bits : bits, spec.type);
    const int64_t zeros = spec.precision.value_or(0) - std::ssize(digits);
    digits = padded(MarkedView(digits), MarkedView("0"), std::min(zeros, kMaxPrecision), 0).string();
  } else {
    digits = float_digits(std::abs(number.number()), spec);
  }
  return aligned(sign, MarkedView(digits), spec, '>');
}

Value format_string(const Value& text, const FormatSpec& spec) {
  const Value cut = spec.precision ? slice(text, Value(), Value(*spec.precision), Value()) : text;
  return aligned("", cut.text(), spec, '<');
}

Value convert(const Value& value, char conversion) {
  return conversion == 's' ? to_text(value) : to_repr(value, conversion == 'a');
}

/// After the "%" and any name.
FormatSpec read_percent_spec(PatternReader& in) {
  FormatSpec spec{.align = '>'};
  bool zeros = false;
  while (const char flag = in.take_one_of("-+ 0")) {
    if (flag == '-') spec.align = '<';
    if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
    zeros = zeros || flag == '0';
  }
  spec.width = in.take_number().value_or(0);
  if (in.take_one_of(".") != 0) spec.precision = in.take_number().value_or(0);
  spec.type = in.take_one_of("srdiuaoxXeEfFgG");
  if (spec.type == 0) throw bad_input("the format '%{}' is not supported", excerpt(in.rest()));
  if (is_type(spec, "iu")) spec.type = 'd';
  if (zeros && spec.align == '>' && !is_type(spec, "sra")) {
    spec.fill = MarkedView("0");
    spec.align = '=';
  }
  return spec;
}

Value format_percent_field(const Value& value, const FormatSpec& spec) {
  if (is_type(spec, "sra")) return format_string(convert(value, spec.type), spec);
  return format_number(spec.type == 'd' && value.is(Kind::Float) ? apply_filter("int", value, {}) : value, spec);
}

FormatSpec read_brace_spec(MarkedView text, bool of_number) {
  PatternReader in(text);
  FormatSpec spec;
  const size_t first_bytes = in.at_end() ? 0 : utf8::first(in.rest()).bytes;
  const bool has_fill = in.rest().substr(first_bytes, 1).find_first_of("<>^=") != std::string_view::npos;
  if (has_fill) spec.fill = in.take(first_bytes);
  spec.align = in.take_one_of("<>^=");
  spec.sign = in.take_one_of("+- ");
  if (in.take_one_of("0") != 0) {
    if (!has_fill) spec.fill = MarkedView("0");
    if (spec.align == 0 && of_number) spec.align = '=';
  }
  spec.width = in.take_number().value_or(0);
  if (in.take_one_of(".") != 0) spec.precision = in.take_number();
  spec.type = in.take_one_of(of_number ? "bdoxXeEfFgG" : "s");
  if (!in.at_end()) throw bad_input("the format '{}' is not supported for its value", excerpt(text.bytes()));
  return spec;
}

class BraceFormatter {
 public:
  explicit BraceFormatter(const Arguments& arguments) : arguments_(arguments) {}

  Value format(MarkedView pattern) {
    PatternReader in(pattern);
    MarkedText result;
    for (append(result, in.take_until("{}")); !in.at_end(); append(result, in.take_until("{}"))) {
      const MarkedView brace = in.take(1);
      if (in.take_one_of(brace.bytes()) != 0) {
        append(result, brace);
      } else if (brace.bytes() == "}") {
        throw bad_input("a format has a single '}}'");
      } else {
        append(result, read_field(in).text());
      }
    }
    return Value(std::move(result));
  }

 private:
  Value read_field(PatternReader& in) {
    Value value = read_argument(in);
    WorkLimit::charge(value.weight());
    if (in.take_one_of("!") != 0) {
      const char conversion = in.take_one_of("sra");
      if (conversion == 0) throw bad_input("a format has an unknown conversion");
      value = convert(value, conversion);
    }
    const MarkedView spec = in.take_one_of(":") != 0 ? in.take_until("}") : MarkedView("");
    in.expect("}");
    if (spec.size() == 0) return to_text(value);
    return value.is_number() ? format_number(value, read_brace_spec(spec, true))
                             : format_string(value, read_brace_spec(spec, false));
  }

  /// A position or a name, and then parts such as `.role` and `[0]`.
  Value read_argument(PatternReader& in) {
    const std::string_view name = in.take_until(".[!:}").bytes();
    const std::optional<int64_t> position = name.empty() ? next_position_++ : parse_integer(name, 10);
    WorkLimit::charge(std::ssize(arguments_.named));
    const Value missing = Value::empty_namespace();
    Value value = arguments_.get(position ? static_cast<size_t>(*position) : kByNameOnly, name, missing);
    if (value == missing) throw bad_input("a format lacks the argument for '{{{}}}'", excerpt(name));
    while (const char opening = in.take_one_of(".[")) {
      WorkLimit::charge(value.weight());
      const std::string_view key = in.take_until(opening == '.' ? ".[!:}" : "]").bytes();
      if (opening == '[') in.expect("]");
      const std::optional<int64_t> index = parse_integer(key, 10);
      value = subscript(value, index ? Value(*index) : Value(key));
    }
    return value;
  }

  const Arguments& arguments_;
  int64_t next_position_ = 0;
};

}  // namespace

Value format_with_percent(MarkedView pattern, const Value& values) {
  const List positional = values.is_tuple() ? values.list() : List{values};
  size_t used = 0;
  PatternReader in(pattern);
  MarkedText result;
  for (append(result, in.take_until("%")); !in.at_end(); append(result, in.take_until("%"))) {
    const MarkedView percent = in.take(1);
    if (in.take_one_of("%") != 0) {
      append(result, percent);
      continue;
    }
    const Value* value = nullptr;
    if (in.take_one_of("(") != 0) {
      value = values.find(Value(in.take_until(")")));
      in.expect(")");
    } else if (used < positional.size()) {
      value = &positional[used++];
    }
    if (value == nullptr) throw bad_input("a format lacks one of its values");
    WorkLimit::charge(value->weight());
    append(result, format_percent_field(*value, read_percent_spec(in)).text());
  }
  if (used < positional.size() && !values.is(Kind::Dict)) throw bad_input("a format gets too many values");
  return Value(std::move(result));
}

Value format_with_braces(MarkedView pattern, const Arguments& arguments) {
  return BraceFormatter(arguments).format(pattern);
}

Value padded(MarkedView text, MarkedView fill, int64_t before, int64_t after) {
  if (utf8::count(fill.bytes()) != 1) throw bad_input("padding must be one character");
  check_weight(std::max(before, after));
  MarkedText result;
  for (int64_t i = 0; i < before; ++i) append(result, fill);
  append(result, text);
  for (int64_t i = 0; i < after; ++i) append(result, fill);
  return Value(std::move(result));
}

}  // namespace lockstep::jinja
