#pragma once

#include <string_view>

#include "engine/inference/text/jinja/value.h"

namespace lockstep::jinja {

/// Arithmetic, `~`, a comparison, `in` or `not in`, by Python's rules.
Value apply_operator(std::string_view name, const Value& left, const Value& right);

/// `object[key]` or `object.key`. What is not there is undefined.
Value subscript(const Value& object, const Value& key);

/// `object[start:stop:step]`, where a bound that is left out is None.
Value slice(const Value& object, const Value& start, const Value& stop, const Value& step);

bool is_less(const Value& left, const Value& right);

/// The number of a string's characters, or of the items of anything else.
int64_t length_of(const Value& value);

}  // namespace lockstep::jinja
