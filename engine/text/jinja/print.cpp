#include "engine/text/jinja/print.h"

#include <set>

#include <utf8proc.h>

#include "engine/base/error.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/utf8.h"

namespace lockstep::jinja {
namespace {

std::string float_text(double number) {
  std::string text = fmt::format("{}", number);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

bool is_printable(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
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

  std::string print(const Value& value) && {
    write(value, 0);
    return std::move(out_);
  }

 private:
  void write(const Value& value, int depth) {
    if (value.is(Kind::String)) {
      write_string(value.string());
    } else if (value.is(Kind::List)) {
      write_all(value.list(), "[]", depth, [&](const Value& item) { write(item, depth + 1); });
    } else if (value.is(Kind::Dict)) {
      write_all(style_.sort_keys ? sorted_keys(value) : value.items(), "{}", depth, [&](const Value& key) {
        write(json_ && !key.is(Kind::String) ? Value(scalar(key)) : key, depth + 1);
        append(out_, style_.key_separator);
        const Value* entry = value.find(key);  // A NaN key finds nothing.
        write(entry != nullptr ? *entry : Value(), depth + 1);
      });
    } else {
      append(out_, scalar(value));
    }
  }

  template <typename Writer>
  void write_all(const List& items, std::string_view brackets, int depth, const Writer& write_item) {
    out_ += brackets.front();
    for (const Value& item : items) {
      if (&item != items.data()) append(out_, style_.item_separator);
      start_line(depth + 1);
      write_item(item);
    }
    if (!items.empty()) start_line(depth);
    out_ += brackets.back();
  }

  void start_line(int depth) {
    if (!style_.indent) return;
    out_ += '\n';
    for (int level = 0; level < depth; ++level) append(out_, *style_.indent);
  }

  std::string scalar(const Value& value) const {
    if (value.is(Kind::Integer)) return std::to_string(value.integer());
    if (value.is(Kind::Float)) return float_text(value.number());
    if (value.is(Kind::None)) return json_ ? "null" : "None";
    if (value.is(Kind::Boolean) && value.truth()) return json_ ? "true" : "True";
    if (value.is(Kind::Boolean)) return json_ ? "false" : "False";
    if (value.is(Kind::Undefined) && !json_) return "Undefined";
    throw bad_input("{} cannot be written out", value.describe());
  }

  void write_string(const std::string& text) {
    const bool has_only_apostrophes = text.find('\'') != std::string::npos && text.find('"') == std::string::npos;
    const char quote = json_ || has_only_apostrophes ? '"' : '\'';
    const std::string escaped = {quote, '\\', '\n', '\r', '\t'};
    const std::string letters = {quote, '\\', 'n', 'r', 't'};
    out_ += quote;
    utf8::for_each(text, [&](char32_t code, std::string_view character) {
      if (const size_t index = escaped.find(character); index != std::string::npos) {
        append(out_, std::string{'\\', letters[index]});
      } else if (json_ ? code < 0x20 || (style_.ascii_only && code > 0x7E) : !is_printable(code)) {
        append(out_, json_ ? json_escape(code) : python_escape(code));
      } else {
        append(out_, character);
      }
    });
    out_ += quote;
  }

  const JsonStyle& style_;
  bool json_;
  std::string out_;
};

}  // namespace

std::string to_text(const Value& value) {
  if (value.is(Kind::Undefined)) return {};
  return value.is(Kind::String) ? value.string() : Printer({}, false).print(value);
}

std::string to_json(const Value& value, const JsonStyle& style) { return Printer(style, true).print(value); }

}  // namespace lockstep::jinja
