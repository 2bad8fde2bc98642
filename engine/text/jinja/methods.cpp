#include <algorithm>
#include <set>

#include <utf8proc.h>

#include "engine/text/jinja/builtins.h"
#include "engine/text/utf8.h"

namespace lockstep::jinja {
namespace {

using Method = Value (*)(const Value& self, const Arguments& arguments);

template <bool AtStart, bool AtEnd>
Value strip(const Value& self, const Arguments& arguments) {
  const Value characters = arguments.get(0, "chars");
  std::set<char32_t> chosen;
  if (!characters.is_absent()) utf8::for_each(characters.string(), [&](char32_t code, auto) { chosen.insert(code); });
  const auto unwanted = [&](char32_t code) {
    return characters.is_absent() ? is_python_space(code) : chosen.contains(code);
  };
  std::string_view text = self.string();
  if (AtStart) text = utf8::trim_start(text, unwanted);
  return Value(AtEnd ? utf8::trim_end(text, unwanted) : text);
}

/// A negative limit is none.
List split_at_spaces(std::string_view text, int64_t limit) {
  List parts;
  while (!(text = utf8::trim_start(text, is_python_space)).empty()) {
    const bool is_last = std::ssize(parts) == limit;
    const std::string_view rest =
        utf8::trim_start(text, [&](char32_t code) { return is_last || !is_python_space(code); });
    append(parts, Value(text.substr(0, text.size() - rest.size())));
    text = rest;
  }
  return parts;
}

List split_at(std::string_view text, std::string_view separator, int64_t limit) {
  if (separator.empty()) throw bad_input("a string to look for is empty");
  List parts;
  for (size_t at = 0; std::ssize(parts) != limit && (at = utf8::find(text, separator)) != std::string_view::npos;) {
    append(parts, Value(text.substr(0, at)));
    text.remove_prefix(at + separator.size());
  }
  append(parts, Value(text));
  return parts;
}

Value split(const Value& self, const Arguments& arguments) {
  const Value separator = arguments.get(0, "sep");
  const int64_t limit = arguments.get(1, "maxsplit", Value(int64_t{-1})).integer();
  return Value(separator.is_absent() ? split_at_spaces(self.string(), limit)
                                     : split_at(self.string(), separator.string(), limit));
}

Value join_strings(const List& parts, std::string_view separator) {
  std::string text;
  for (const Value& part : parts) {
    if (&part != parts.data()) append(text, separator);
    append(text, part.string());
  }
  return Value(std::move(text));
}

Value join_method(const Value& self, const Arguments& arguments) {
  return join_strings(arguments.get(0, "items").items(), self.string());
}

Value replace(const Value& self, const Arguments& arguments) {
  const int64_t limit = arguments.get(2, "count", Value(int64_t{-1})).integer();
  return join_strings(split_at(self.string(), arguments.get(0, "old").string(), limit),
                      arguments.get(1, "new").string());
}

template <bool AtStart>
Value has_affix(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.get(0, "affix");
  return Value(std::ranges::any_of(wanted.is(Kind::List) ? wanted.list() : List{wanted}, [&](const Value& affix) {
    return AtStart ? self.string().starts_with(affix.string()) : self.string().ends_with(affix.string());
  }));
}

enum class Capitals : uint8_t { None, First, Words, All };

template <Capitals Which>
Value change_case(const Value& self, const Arguments& /*arguments*/) {
  std::string text;
  bool after_letter = false;
  utf8::for_each(self.string(), [&](char32_t code, std::string_view) {
    const utf8proc_int32_t upper = utf8proc_toupper(static_cast<utf8proc_int32_t>(code));
    const utf8proc_int32_t lower = utf8proc_tolower(static_cast<utf8proc_int32_t>(code));
    const bool capital = Which == Capitals::All || (Which == Capitals::First && text.empty()) ||
                         (Which == Capitals::Words && !after_letter);
    append(text, utf8::encode(capital ? upper : lower));
    after_letter = upper != lower;
  });
  return Value(std::move(text));
}

Value get(const Value& self, const Arguments& arguments) {
  const Value* entry = self.find(arguments.get(0, "key"));
  return entry != nullptr ? *entry : arguments.get(1, "default", Value());
}

Value items_method(const Value& self, const Arguments& /*arguments*/) {
  List pairs;
  for (const auto& [key, value] : self.dict()) pairs.emplace_back(List{key, value});
  return Value(std::move(pairs));
}

Value keys(const Value& self, const Arguments& /*arguments*/) { return Value(self.items()); }

Value values(const Value& self, const Arguments& /*arguments*/) {
  List all;
  for (const auto& entry : self.dict()) all.push_back(entry.second);
  return Value(std::move(all));
}

}  // namespace

bool is_python_space(char32_t code) { return utf8::is_space(code) || (code >= 0x1C && code <= 0x1F); }

Value call_method(std::string_view name, const Value& subject, const Arguments& arguments) {
  static const std::map<std::string_view, Method> kStringMethods = {
      {"capitalize", change_case<Capitals::First>},
      {"endswith", has_affix<false>},
      {"join", join_method},
      {"lower", change_case<Capitals::None>},
      {"lstrip", strip<true, false>},
      {"replace", replace},
      {"rstrip", strip<false, true>},
      {"split", split},
      {"startswith", has_affix<true>},
      {"strip", strip<true, true>},
      {"title", change_case<Capitals::Words>},
      {"upper", change_case<Capitals::All>},
  };
  static const std::map<std::string_view, Method> kDictMethods = {
      {"get", get}, {"items", items_method}, {"keys", keys}, {"values", values}};
  if (subject.is(Kind::String)) return look_up(kStringMethods, "string method", name)(subject, arguments);
  if (subject.is(Kind::Dict)) return look_up(kDictMethods, "dictionary method", name)(subject, arguments);
  throw bad_input("{} has no method '{}'", subject.describe(), name);
}

}  // namespace lockstep::jinja
