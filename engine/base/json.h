#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

namespace lockstep {

using Json = nlohmann::json;

/// Parses untrusted text. Malformed JSON, over 64 levels or over 8 million values are bad input that names `source`.
Json parse_json(std::string_view text, std::string_view source);

/// The same for a model's settings, where Python also writes NaN and Infinity. Each becomes {"__float__": "NaN"} or
/// the like, as transformers 5 spells it, so it does no harm in a key that nobody reads and is no number in any other.
Json parse_settings_json(std::string_view text, std::string_view source);

/// A member that may be absent or null.
const Json& optional_member(const Json& object, const char* key);

std::optional<std::string> string_member(const Json& object, const char* key);

/// One line of JSON. Bytes that are not UTF-8 become U+FFFD.
std::string dump_json(const Json& value);

}  // namespace lockstep
