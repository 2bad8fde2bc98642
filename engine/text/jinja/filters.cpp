#include <algorithm>
#include <charconv>
#include <cmath>

#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/work.h"
#include "engine/text/utf8.h"

namespace lockstep::jinja {
namespace {

using Filter = Value (*)(const Value& subject, const Arguments& arguments);

constexpr size_t kByNameOnly = SIZE_MAX;

/// What is left for a filter or test that another one calls.
Arguments after(const Arguments& arguments, size_t used) {
  const List& all = arguments.positional;
  return {List(all.begin() + static_cast<int64_t>(std::min(used, all.size())), all.end()), arguments.named};
}

/// Calling something for each item multiplies the work.
List items_to_pass(const Value& subject, const Arguments& arguments) {
  List items = subject.truth() ? subject.items() : List();
  WorkLimit::charge(std::ssize(items) * (kLeastWeight + arguments.weight()));
  return items;
}

/// Follows a path such as "function.name".
Value attribute_of(Value item, const Value& path) {
  if (!path.is(Kind::String)) return subscript(item, path);
  for (const Value& key : call_method("split", path, {{Value(".")}}).items()) item = subscript(item, key);
  return item;
}

std::string indentation(const Value& width) {
  return width.is(Kind::String) ? width.string() : apply_operator("*", Value(" "), width).string();
}

Value length(const Value& subject, const Arguments& /*arguments*/) {
  if (subject.is(Kind::List)) return Value(std::ssize(subject.list()));
  if (!subject.is(Kind::String)) return Value(std::ssize(subject.items()));
  int64_t count = 0;
  utf8::for_each(subject.string(), [&](char32_t, std::string_view) { ++count; });
  return Value(count);
}

Value with_default(const Value& subject, const Arguments& arguments) {
  const bool lacking = subject.is(Kind::Undefined) || (arguments.get(1, "boolean").truth() && !subject.truth());
  return lacking ? arguments.get(0, "default_value", Value("")) : subject;
}

template <bool Wanted, bool ByAttribute>
Value select(const Value& subject, const Arguments& arguments) {
  const size_t test_position = ByAttribute ? 1 : 0;
  const Value test = arguments.get(test_position, "test");
  const Arguments test_arguments = after(arguments, test_position + 1);
  List kept;
  for (const Value& item : items_to_pass(subject, arguments)) {
    const Value tested = ByAttribute ? attribute_of(item, arguments.get(0, "attribute")) : item;
    const bool passes = test.is_absent() ? tested.truth() : apply_test(test.string(), tested, test_arguments);
    if (passes == Wanted) kept.push_back(item);
  }
  return Value(std::move(kept));
}

Value map(const Value& subject, const Arguments& arguments) {
  const Value attribute = arguments.get(kByNameOnly, "attribute");
  const Value fallback = arguments.get(kByNameOnly, "default");
  const Value filter = arguments.get(0, "filter");
  if (filter == Value("map")) throw bad_input("the filter 'map' cannot apply itself");
  List results;
  int64_t weight = 0;
  for (const Value& item : items_to_pass(subject, arguments)) {
    const Value result = attribute.is_absent() ? apply_filter(filter.string(), item, after(arguments, 1))
                                               : attribute_of(item, attribute);
    results.push_back(result.is(Kind::Undefined) ? fallback : result);
    check_weight(weight += result.weight());
  }
  return Value(std::move(results));
}

Value join(const Value& subject, const Arguments& arguments) {
  const Value attribute = arguments.get(1, "attribute");
  List texts;
  for (const Value& item : items_to_pass(subject, arguments)) {
    texts.emplace_back(to_text(attribute.is_absent() ? item : attribute_of(item, attribute)));
  }
  return call_method("join", Value(to_text(arguments.get(0, "d"))), {{Value(std::move(texts))}});
}

Value tojson(const Value& subject, const Arguments& arguments) {
  JsonStyle style{.ascii_only = arguments.get(0, "ensure_ascii").truth(),
                  .sort_keys = arguments.get(3, "sort_keys").truth()};
  if (const Value indent = arguments.get(1, "indent"); !indent.is_absent()) {
    style.indent = indentation(indent);
    style.item_separator = ",";
  }
  if (const Value separators = arguments.get(2, "separators"); !separators.is_absent()) {
    style.item_separator = subscript(separators, Value(int64_t{0})).string();
    style.key_separator = subscript(separators, Value(int64_t{1})).string();
  }
  return Value(to_json(subject, style));
}

Value indent(const Value& subject, const Arguments& arguments) {
  const std::string margin = indentation(arguments.get(0, "width", Value(int64_t{4})));
  const bool first_too = arguments.get(1, "first").truth();
  const bool blank_too = arguments.get(2, "blank").truth();
  const List lines = call_method("split", subject, {{Value("\n")}}).items();
  std::string text;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) text += '\n';
    if (is_first ? first_too : blank_too || line.truth()) append(text, margin);
    append(text, line.string());
  }
  return Value(std::move(text));
}

Value to_integer(const Value& subject, const Arguments& arguments) {
  if (subject.is_integral()) return Value(subject.integer());
  double number = subject.is_number() ? subject.number() : NAN;
  if (subject.is(Kind::String)) {
    const std::string text = call_method("strip", subject, {}).string();
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, number).ptr != end) number = NAN;
  }
  return std::abs(number) < 0x1p63 ? Value(static_cast<int64_t>(number))
                                   : arguments.get(0, "default", Value(int64_t{0}));
}

Value items(const Value& subject, const Arguments& /*arguments*/) {
  return subject.is(Kind::Undefined) ? Value(List()) : call_method("items", subject, {});
}

template <int64_t Index>
Value item(const Value& subject, const Arguments& /*arguments*/) {
  return subscript(Value(subject.items()), Value(Index));
}

Value reverse(const Value& subject, const Arguments& /*arguments*/) {
  return slice(subject.is(Kind::String) ? subject : Value(subject.items()), Value(), Value(), Value(int64_t{-1}));
}

Value to_list(const Value& subject, const Arguments& /*arguments*/) { return Value(subject.items()); }

Value to_string(const Value& subject, const Arguments& /*arguments*/) { return Value(to_text(subject)); }

}  // namespace

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments) {
  static const std::map<std::string_view, std::string_view> kStringMethods = {
      {"capitalize", "capitalize"}, {"lower", "lower"}, {"replace", "replace"},
      {"title", "title"},           {"trim", "strip"},  {"upper", "upper"}};
  static const std::map<std::string_view, Filter> kFilters = {
      {"count", length},
      {"d", with_default},
      {"default", with_default},
      {"first", item<0>},
      {"indent", indent},
      {"int", to_integer},
      {"items", items},
      {"join", join},
      {"last", item<-1>},
      {"length", length},
      {"list", to_list},
      {"map", map},
      {"reject", select<false, false>},
      {"rejectattr", select<false, true>},
      {"reverse", reverse},
      {"safe", to_string},
      {"select", select<true, false>},
      {"selectattr", select<true, true>},
      {"string", to_string},
      {"tojson", tojson},
  };
  if (const auto method = kStringMethods.find(name); method != kStringMethods.end()) {
    return call_method(method->second, Value(to_text(subject)), arguments);
  }
  return look_up(kFilters, "filter", name)(subject, arguments);
}

}  // namespace lockstep::jinja
