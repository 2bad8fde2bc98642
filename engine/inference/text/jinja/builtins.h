#pragma once

#include <map>
#include <string_view>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/inference/text/jinja/value.h"

namespace lockstep::jinja {

/// A template has called raise_exception(), with this message.
class Refusal : public Error {
 public:
  explicit Refusal(const std::string& message) : Error(ErrorKind::BadInput, excerpt(message, 1000)) {}
};

/// A filter, or a method.
using Builtin = Value (*)(const Value& subject, const Arguments& arguments);
using Builtins = std::map<std::string_view, Builtin>;

const Builtins& sequence_filters();
const Builtins& text_filters();
const Builtins& string_methods();

/// `subject | name(arguments)`
Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments);
bool is_filter(std::string_view name);

/// `subject is name(arguments)`
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments);

/// `subject.name(arguments)`. As in the sandbox of transformers, no method changes a list or a dictionary.
Value call_method(std::string_view name, const Value& subject, const Arguments& arguments);

/// `name(arguments)`
Value call_function(std::string_view name, const Arguments& arguments);

/// What a `joiner()` gives when it is called.
Value call_joiner(const Value& joiner);

/// The functions by name, as templates see them.
Variables function_variables();

template <typename Entry>
const Entry& look_up(const std::map<std::string_view, Entry>& table, std::string_view what, std::string_view name) {
  const auto found = table.find(name);
  if (found == table.end()) throw bad_input("the {} '{}' is not supported", what, excerpt(name));
  return found->second;
}

}  // namespace lockstep::jinja
