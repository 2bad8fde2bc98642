#include <utility>

#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/jinja/builtins.h"
#include "engine/inference/text/jinja/characters.h"
#include "engine/inference/text/jinja/format.h"
#include "engine/inference/text/jinja/operators.h"
#include "engine/inference/text/jinja/print.h"

namespace lockstep::jinja {
namespace {

Value indentation(const Value& width) {
  return width.is(Kind::String) ? width : apply_operator("*", Value(" "), width);
}

template <Casing Wanted>
Value text_in_case(const Value& subject, const Arguments& /*arguments*/) {
  return change_case(to_text(subject).text(), Wanted);
}

Value trim_text(const Value& subject, const Arguments& arguments) {
  return call_method("strip", to_text(subject), arguments);
}

Value center_text(const Value& subject, const Arguments& arguments) {
  return call_method("center", to_text(subject), {{Value(arguments.integer(0, "width", 80))}});
}

Value replace_text(const Value& subject, const Arguments& arguments) {
  return call_method("replace", to_text(subject).as(Subtype::Plain),
                     {{to_text(arguments.get(0, "old")), to_text(arguments.get(1, "new")), arguments.get(2, "count")}});
}

Value format_text(const Value& subject, const Arguments& arguments) {
  if (!arguments.positional.empty() && !arguments.named.empty()) {
    throw bad_input("the filter 'format' takes its values by position or by name, not both");
  }
  return format_with_percent(to_text(subject).text(),
                             arguments.named.empty() ? Value::tuple(arguments.positional) : Value(arguments.named));
}

Value tojson(const Value& subject, const Arguments& arguments) {
  JsonStyle style;
  style.ascii_only = arguments.get(0, "ensure_ascii").truth();
  style.sort_keys = arguments.get(3, "sort_keys").truth();
  if (const Value indent = arguments.get(1, "indent"); !indent.is_absent()) {
    style.indent = indentation(indent);
    style.item_separator = Value(",");
  }
  if (const Value separators = arguments.get(2, "separators"); !separators.is_absent()) {
    style.item_separator = subscript(separators, Value(int64_t{0}));
    style.key_separator = subscript(separators, Value(int64_t{1}));
  }
  return to_json(subject, style);
}

Value indent_lines(const Value& subject, const Arguments& arguments) {
  const Value margin = indentation(arguments.get(0, "width", Value(int64_t{4})));
  const bool first_too = arguments.get(1, "first").truth();
  const bool blank_too = arguments.get(2, "blank").truth();
  const List lines = call_method("splitlines", apply_operator("+", subject, Value("\n")), {}).items();
  MarkedText text;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) append(text, "\n");
    if (is_first ? first_too : blank_too || line.truth()) append(text, margin.text());
    append(text, line.text());
  }
  return Value(std::move(text));
}

Value truncate_text(const Value& subject, const Arguments& arguments) {
  const int64_t length = arguments.integer(0, "length", 255);
  const Value end = arguments.get(2, "end", Value("..."));
  const int64_t leeway = arguments.integer(3, "leeway", 5);
  if (length < length_of(end) || leeway < 0) throw bad_input("the filter 'truncate' has no room for its ending");
  if (length_of(subject) - length <= leeway) return subject;
  Value kept = slice(subject, Value(), Value(length - length_of(end)), Value());
  if (!arguments.get(1, "killwords").truth()) {
    kept = call_method("rsplit", kept, {{Value(" "), Value(int64_t{1})}}).items().front();
  }
  return apply_operator("+", kept, end);
}

Value count_words(const Value& subject, const Arguments& /*arguments*/) {
  int64_t words = 0;
  bool in_word = false;
  utf8::for_each(to_text(subject).string(), [&](char32_t code, std::string_view) {
    const bool was_in_word = std::exchange(in_word, is_letter_or_number(code) || code == '_');
    words += int64_t{in_word && !was_in_word};
  });
  return Value(words);
}

Value as_string(const Value& subject, const Arguments& /*arguments*/) { return to_text(subject); }

Value as_markup(const Value& subject, const Arguments& /*arguments*/) { return to_text(subject).as(Subtype::Markup); }

template <bool EvenMarkup>
Value escaped(const Value& subject, const Arguments& /*arguments*/) {
  return escape_html(EvenMarkup ? to_text(subject).as(Subtype::Plain) : subject);
}

}  // namespace

const Builtins& text_filters() {
  static const Builtins kFilters = {
      {"capitalize", text_in_case<Casing::Capitalized>},
      {"center", center_text},
      {"e", escaped<false>},
      {"escape", escaped<false>},
      {"forceescape", escaped<true>},
      {"format", format_text},
      {"indent", indent_lines},
      {"lower", text_in_case<Casing::Lower>},
      {"replace", replace_text},
      {"safe", as_markup},
      {"string", as_string},
      {"title", text_in_case<Casing::JinjaTitle>},
      {"tojson", tojson},
      {"trim", trim_text},
      {"truncate", truncate_text},
      {"upper", text_in_case<Casing::Upper>},
      {"wordcount", count_words},
  };
  return kFilters;
}

}  // namespace lockstep::jinja
