#include <algorithm>
#include <set>

#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/jinja/builtins.h"
#include "engine/inference/text/jinja/characters.h"
#include "engine/inference/text/jinja/format.h"
#include "engine/inference/text/jinja/operators.h"
#include "engine/inference/text/jinja/work.h"

namespace lockstep::jinja {
namespace {

/// Where a search starts.
enum class Side : uint8_t { Left, Right };

constexpr size_t kNoMatch = std::string_view::npos;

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
  return Value(self.text().part(AtEnd ? utf8::trim_end(text, unwanted) : text));
}

/// The offsets of up to `limit` matches that do not overlap, in rising order. A negative limit is none. An empty part
/// matches around each character.
std::vector<size_t> find_all(std::string_view text, std::string_view part, int64_t limit, Side side) {
  if (side == Side::Right) {
    if (part.empty()) return {text.size()};
    std::vector<size_t> offsets =
        find_all(std::string(text.rbegin(), text.rend()), std::string(part.rbegin(), part.rend()), limit, Side::Left);
    for (size_t& offset : offsets) offset = text.size() - part.size() - offset;
    return {offsets.rbegin(), offsets.rend()};
  }
  std::vector<size_t> offsets;
  for (size_t at = 0; std::ssize(offsets) != limit && (at = utf8::find(text, part, at)) != kNoMatch;) {
    WorkLimit::charge(sizeof(size_t));
    offsets.push_back(at);
    at += part.empty() && at < text.size() ? utf8::first(text.substr(at)).bytes : std::max<size_t>(part.size(), 1);
  }
  return offsets;
}

List split_at(MarkedView text, std::string_view separator, int64_t limit, Side side) {
  if (separator.empty()) throw bad_input("a separator is empty");
  List parts;
  size_t done = 0;
  for (const size_t at : find_all(text.bytes(), separator, limit, side)) {
    append(parts, Value(text.substr(done, at - done)));
    done = at + separator.size();
  }
  append(parts, Value(text.substr(done)));
  return parts;
}

List split_at_spaces(MarkedView text, int64_t limit, Side side) {
  const auto trim = [&](std::string_view part, const auto& unwanted) {
    return side == Side::Left ? utf8::trim_start(part, unwanted) : utf8::trim_end(part, unwanted);
  };
  List parts;
  for (std::string_view rest = text.bytes(); !(rest = trim(rest, is_python_space)).empty();) {
    const bool is_last = std::ssize(parts) == limit;
    const std::string_view beyond = trim(rest, [&](char32_t code) { return is_last || !is_python_space(code); });
    append(parts, Value(text.part(rest.substr(side == Side::Left ? 0 : beyond.size(), rest.size() - beyond.size()))));
    rest = beyond;
  }
  if (side == Side::Right) std::ranges::reverse(parts);
  return parts;
}

template <Side From>
Value split(const Value& self, const Arguments& arguments) {
  const Value separator = arguments.get(0, "sep");
  const int64_t limit = arguments.integer(1, "maxsplit", -1);
  return Value(separator.is_absent() ? split_at_spaces(self.text(), limit, From)
                                     : split_at(self.text(), separator.string(), limit, From));
}

Value split_lines(const Value& self, const Arguments& arguments) {
  const bool keeps_ends = arguments.get(0, "keepends").truth();
  List lines;
  for (std::string_view rest = self.string(); !rest.empty();) {
    const std::string_view end = utf8::trim_start(rest, [](char32_t code) { return !is_line_break(code); });
    const size_t end_bytes = end.empty() ? 0 : (end.starts_with("\r\n") ? 2 : utf8::first(end).bytes);
    append(lines, Value(self.text().part(rest.substr(0, rest.size() - end.size() + (keeps_ends ? end_bytes : 0)))));
    rest = end.substr(end_bytes);
  }
  return Value(std::move(lines));
}

template <Side From>
Value partition(const Value& self, const Arguments& arguments) {
  const Value separator = arguments.get(0, "sep");
  const List parts = split_at(self.text(), separator.string(), 1, From);
  if (parts.size() == 1) {
    return Value::tuple(From == Side::Left ? List{self, Value(""), Value("")} : List{Value(""), Value(""), self});
  }
  return Value::tuple(
      {parts[0], Value(self.text().substr(parts[0].string().size(), separator.string().size())), parts[1]});
}

Value join_strings(const Value& self, const Arguments& arguments) {
  const List parts = arguments.get(0, "items").items();
  MarkedText text;
  for (const Value& part : parts) {
    if (&part != parts.data()) append(text, self.text());
    append(text, part.text());
  }
  return Value(std::move(text));
}

Value replace_part(const Value& self, const Arguments& arguments) {
  const Value old_part = arguments.get(0, "old");
  const Value new_part = arguments.get(1, "new");
  MarkedText text;
  size_t done = 0;
  for (const size_t at : find_all(self.string(), old_part.string(), arguments.integer(2, "count", -1), Side::Left)) {
    append(text, self.text().substr(done, at - done));
    append(text, new_part.text());
    done = at + old_part.string().size();
  }
  append(text, self.text().substr(done));
  return Value(std::move(text));
}

/// The part of a string that the optional arguments `start` and `end` choose.
struct Window {
  Window(const Value& self, const Arguments& arguments) : text(self) {
    if (arguments.positional.size() < 2) return;
    const int64_t length = length_of(self);
    start = arguments.integer(1, "start", 0);
    if (start < 0) start = std::max<int64_t>(start + length, 0);
    const int64_t end = std::min(arguments.integer(2, "end", length), length);
    exists = start <= (end < 0 ? std::max<int64_t>(end + length, 0) : end);
    text = slice(self, Value(start), Value(end), Value());
  }

  std::vector<size_t> find(const Value& part, int64_t limit, Side side) const {
    return exists ? find_all(text.string(), part.string(), limit, side) : std::vector<size_t>();
  }

  Value text;
  int64_t start = 0;
  bool exists = true;
};

template <Side From, bool Required>
Value find_part(const Value& self, const Arguments& arguments) {
  const Window window(self, arguments);
  const std::vector<size_t> found = window.find(arguments.get(0, "sub"), 1, From);
  if (found.empty() && Required) throw bad_input("a string lacks the part that is looked for");
  return Value(found.empty() ? -1 : window.start + utf8::count(window.text.text().bytes().substr(0, found[0])));
}

Value count_parts(const Value& self, const Arguments& arguments) {
  return Value(std::ssize(Window(self, arguments).find(arguments.get(0, "sub"), -1, Side::Left)));
}

bool has_at(std::string_view text, std::string_view affix, Side side) {
  return side == Side::Left ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side At>
Value has_affix(const Value& self, const Arguments& arguments) {
  const Window window(self, arguments);
  const Value wanted = arguments.get(0, "affix");
  return Value(std::ranges::any_of(wanted.is(Kind::List) ? wanted.list() : List{wanted}, [&](const Value& affix) {
    return window.exists && has_at(window.text.string(), affix.string(), At);
  }));
}

template <Side At>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const Value affix = arguments.get(0, "affix");
  const size_t bytes = has_at(self.string(), affix.string(), At) ? affix.string().size() : 0;
  return Value(self.text().substr(At == Side::Left ? bytes : 0, self.string().size() - bytes));
}

template <Casing Wanted>
Value in_case(const Value& self, const Arguments& /*arguments*/) {
  return change_case(self.text(), Wanted);
}

template <bool (*Holds)(char32_t)>
bool holds_for_any(const Value& self) {
  return !utf8::trim_start(self.string(), [](char32_t code) { return !Holds(code); }).empty();
}

template <bool (*Holds)(char32_t), bool IfEmpty = false>
Value holds_for_all(const Value& self, const Arguments& /*arguments*/) {
  return Value(self.string().empty() ? IfEmpty : utf8::trim_start(self.string(), Holds).empty());
}

bool is_ascii(char32_t code) { return code < 0x80; }

template <bool (*Wanted)(char32_t), bool (*Unwanted)(char32_t)>
Value has_only_case(const Value& self, const Arguments& /*arguments*/) {
  return Value(holds_for_any<Wanted>(self) && !holds_for_any<Unwanted>(self));
}

Value is_title(const Value& self, const Arguments& /*arguments*/) {
  return Value(holds_for_any<is_uppercase>(self) && change_case(self.text(), Casing::Title) == self);
}

int64_t spare_width(const Value& self, const Arguments& arguments) {
  return std::max<int64_t>(arguments.get(0, "width").integer(), 0) - length_of(self);
}

template <char Align>
Value justify(const Value& self, const Arguments& arguments) {
  const int64_t spare = spare_width(self, arguments);
  if (spare <= 0) return self;
  const int64_t centred = spare / 2 + (spare & arguments.get(0, "width").integer() & 1);
  const int64_t before = Align == '^' ? centred : (Align == '>' ? spare : 0);
  return padded(self.text(), arguments.get(1, "fillchar", Value(" ")).text(), before, spare - before);
}

Value fill_with_zeros(const Value& self, const Arguments& arguments) {
  const size_t sign = self.string().starts_with('-') || self.string().starts_with('+') ? 1 : 0;
  MarkedText text(self.text().substr(0, sign));
  append(text, padded(self.text().substr(sign), MarkedView("0"), spare_width(self, arguments), 0).text());
  return Value(std::move(text));
}

Value format_arguments(const Value& self, const Arguments& arguments) {
  return format_with_braces(self.text(), arguments);
}

}  // namespace

const Builtins& string_methods() {
  using enum Side;
  static const Builtins kMethods = {
      {"capitalize", in_case<Casing::Capitalized>},
      {"casefold", in_case<Casing::Folded>},
      {"center", justify<'^'>},
      {"count", count_parts},
      {"endswith", has_affix<Right>},
      {"find", find_part<Left, false>},
      {"format", format_arguments},
      {"index", find_part<Left, true>},
      {"isalnum", holds_for_all<is_letter_or_number>},
      {"isalpha", holds_for_all<is_letter>},
      {"isascii", holds_for_all<is_ascii, true>},
      {"isdecimal", holds_for_all<is_decimal>},
      {"isdigit", holds_for_all<is_decimal>},
      {"islower", has_only_case<is_lowercase, is_uppercase>},
      {"isnumeric", holds_for_all<is_numeric>},
      {"isprintable", holds_for_all<is_printable, true>},
      {"isspace", holds_for_all<is_python_space>},
      {"istitle", is_title},
      {"isupper", has_only_case<is_uppercase, is_lowercase>},
      {"join", join_strings},
      {"ljust", justify<'<'>},
      {"lower", in_case<Casing::Lower>},
      {"lstrip", strip<true, false>},
      {"partition", partition<Left>},
      {"removeprefix", remove_affix<Left>},
      {"removesuffix", remove_affix<Right>},
      {"replace", replace_part},
      {"rfind", find_part<Right, false>},
      {"rindex", find_part<Right, true>},
      {"rjust", justify<'>'>},
      {"rpartition", partition<Right>},
      {"rsplit", split<Right>},
      {"rstrip", strip<false, true>},
      {"split", split<Left>},
      {"splitlines", split_lines},
      {"startswith", has_affix<Left>},
      {"strip", strip<true, true>},
      {"swapcase", in_case<Casing::Swapped>},
      {"title", in_case<Casing::Title>},
      {"upper", in_case<Casing::Upper>},
      {"zfill", fill_with_zeros},
  };
  return kMethods;
}

}  // namespace lockstep::jinja
