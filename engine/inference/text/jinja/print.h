#pragma once

#include <optional>

#include "engine/inference/text/jinja/value.h"

namespace lockstep::jinja {

/// As Python's str(), except that the undefined value is empty.
Value to_text(const Value& value);

/// As Python's repr(), or ascii().
Value to_repr(const Value& value, bool ascii_only = false);

/// The text of a value as Markup, with `& < > " '` escaped unless it is Markup already.
Value escape_html(const Value& value);

/// The options of Python's json.dumps().
struct JsonStyle {
  std::optional<Value> indent;
  Value item_separator{", "};
  Value key_separator{": "};
  bool ascii_only = false;
  bool sort_keys = false;
};

Value to_json(const Value& value, const JsonStyle& style);

}  // namespace lockstep::jinja
