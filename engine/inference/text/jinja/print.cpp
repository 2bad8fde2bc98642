#include "engine/inference/text/jinja/print.h"

#include <array>
#include <cmath>
#include <set>

#include "engine/base/error.h"
#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/jinja/characters.h"
#include "engine/inference/text/jinja/operators.h"

namespace lockstep::jinja {
namespace {

std::string float_text(double number, bool json) {
  if (std::isnan(number)) return json ? "NaN" : "nan";
  if (json && std::isinf(number)) return number < 0 ? "-Infinity" : "Infinity";
  std::string text = fmt::format("{}", number);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

std::string python_escape(uint32_t code) {
  if (code < 0x100) return fmt::format("\\x{:02x}", code);
  return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(uint32_t code) {
  if (code == '\b' || code == '\f') return code == '\b' ? "\\b" : "\\f";
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

List sorted_keys(const Value& dict) {
  std::set<Value, decltype(&is_less)> keys(is_less);
  for (const auto& entry : dict.dict()) keys.insert(entry.first);
  return {keys.begin(), keys.end()};
}

/// Writes values in Python's notation or in JSON, which differ only in their scalars.
class Printer {
 public:
  Printer(const JsonStyle& style, bool json) : style_(style), json_(json) {}

  Value print(const Value& value) && {
    write(value, 0);
    return Value(std::move(out_));
  }

 private:
  void write(const Value& value, int depth) {
    if (value.is(Kind::String)) {
      write_string(value.text());
    } else if (value.is_tuple() && !json_) {
      write_all(value.list(), "()", depth, [&](const Value& item) {
        write(item, depth + 1);
        if (value.list().size() == 1) append(out_, ",");
      });
    } else if (value.is(Kind::List)) {
      write_all(value.list(), "[]", depth, [&](const Value& item) { write(item, depth + 1); });
    } else if (value.is(Kind::Dict)) {
      write_all(style_.sort_keys ? sorted_keys(value) : value.items(), "{}", depth, [&](const Value& key) {
        write(json_ && !key.is(Kind::String) ? Value(scalar(key)) : key, depth + 1);
        append(out_, style_.key_separator.text());
        const Value* entry = value.find(key);  // A NaN key finds nothing.
        write(entry != nullptr ? *entry : Value(), depth + 1);
      });
    } else {
      append(out_, scalar(value));
    }
  }

  template <typename Writer>
  void write_all(const List& items, std::string_view brackets, int depth, const Writer& write_item) {
    append(out_, brackets.substr(0, 1));
    for (const Value& item : items) {
      if (&item != items.data()) append(out_, style_.item_separator.text());
      start_line(depth + 1);
      write_item(item);
    }
    if (!items.empty()) start_line(depth);
    append(out_, brackets.substr(1));
  }

  void start_line(int depth) {
    if (!style_.indent) return;
    append(out_, "\n");
    for (int level = 0; level < depth; ++level) append(out_, style_.indent->text());
  }

  std::string scalar(const Value& value) const {
    if (value.is(Kind::Integer)) return std::to_string(value.integer());
    if (value.is(Kind::Float)) return float_text(value.number(), json_);
    if (value.is(Kind::None)) return json_ ? "null" : "None";
    if (value.is(Kind::Boolean) && value.truth()) return json_ ? "true" : "True";
    if (value.is(Kind::Boolean)) return json_ ? "false" : "False";
    if (value.is(Kind::Undefined) && !json_) return "Undefined";
    throw bad_input("{} cannot be written out", value.describe());
  }

  void write_string(MarkedView string) {
    const std::string_view text = string.bytes();
    const bool has_only_apostrophes = text.find('\'') != std::string::npos && text.find('"') == std::string::npos;
    const std::string quote = json_ || has_only_apostrophes ? "\"" : "'";
    const std::string escaped = quote + "\\\n\r\t";
    const std::string letters = quote + "\\nrt";
    append(out_, quote);
    utf8::for_each(text, [&](char32_t code, std::string_view character) {
      const bool marked = string.part(character).has_marks();
      if (const size_t index = escaped.find(character); index != std::string::npos) {
        append(out_, std::string{'\\', letters[index]}, marked);
      } else if ((json_ ? code < 0x20 : !is_printable(code)) || (style_.ascii_only && code > 0x7E)) {
        append(out_, json_ ? json_escape(code) : python_escape(code), marked);
      } else {
        append(out_, character, marked);
      }
    });
    append(out_, quote);
  }

  const JsonStyle& style_;
  bool json_;
  MarkedText out_;
};

}  // namespace

Value to_text(const Value& value) {
  if (value.is(Kind::Undefined)) return Value("");
  return value.is(Kind::String) ? value : to_repr(value);
}

Value to_repr(const Value& value, bool ascii_only) {
  JsonStyle style;
  style.ascii_only = ascii_only;
  return Printer(style, false).print(value);
}

Value escape_html(const Value& value) {
  constexpr std::string_view kUnsafe = "&<>\"'";
  constexpr std::array<std::string_view, kUnsafe.size()> kEntities = {"&amp;", "&lt;", "&gt;", "&#34;", "&#39;"};
  if (value.is(Subtype::Markup)) return value;
  const Value string = to_text(value);
  const MarkedView text = string.text();
  MarkedText escaped;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t index = kUnsafe.find(text.bytes()[at]);
    append(escaped, index < kUnsafe.size() ? kEntities.at(index) : text.bytes().substr(at, 1), text.is_marked(at));
  }
  return Value(std::move(escaped)).as(Subtype::Markup);
}

Value to_json(const Value& value, const JsonStyle& style) { return Printer(style, true).print(value); }

}  // namespace lockstep::jinja
