#pragma once

#include <optional>
#include <string>

#include "engine/text/jinja/value.h"

namespace lockstep::jinja {

/// As Python's str(), except that the undefined value is empty.
std::string to_text(const Value& value);

/// The options of Python's json.dumps().
struct JsonStyle {
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool ascii_only = false;
  bool sort_keys = false;
};

std::string to_json(const Value& value, const JsonStyle& style);

}  // namespace lockstep::jinja
