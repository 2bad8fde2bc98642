#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>

#include "engine/base/json.h"

namespace lockstep::response {

/// Turns the text between two delimiters into the text of a JSON value. Text of another form is bad input. Patterns are
/// paid for from `steps`.
using ContentParser = std::function<std::string(std::string_view text, int64_t& steps)>;

/// One of transformers' parsers, by its name and its arguments, which may be null. One that is unknown is bad input.
ContentParser make_content_parser(const std::string& name, const Json& arguments);

/// Bad input unless `description` is null, or an object with no other keys: another might change its meaning.
void check_keys(const Json& description, std::initializer_list<std::string_view> known);

}  // namespace lockstep::response
