#pragma once

#include <map>
#include <string_view>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/text/jinja/value.h"

namespace lockstep::jinja {

/// A template has called raise_exception(), with this message.
class Refusal : public Error {
 public:
  explicit Refusal(const std::string& message) : Error(ErrorKind::BadInput, excerpt(message, 1000)) {}
};

/// `subject | name(arguments)`
Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments);

/// `subject is name(arguments)`
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments);

/// `subject.name(arguments)`, for a string or a dictionary.
Value call_method(std::string_view name, const Value& subject, const Arguments& arguments);

/// `name(arguments)`
Value call_function(std::string_view name, const Arguments& arguments);

/// The functions by name, as templates see them.
Variables function_variables();

/// Python's str.isspace().
bool is_python_space(char32_t code);

template <typename Entry>
const Entry& look_up(const std::map<std::string_view, Entry>& table, std::string_view what, std::string_view name) {
  const auto found = table.find(name);
  if (found == table.end()) throw bad_input("the {} '{}' is not supported", what, excerpt(name));
  return found->second;
}

}  // namespace lockstep::jinja
