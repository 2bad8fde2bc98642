#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// An environment variable.
struct Setting {
  std::string name;
  std::string value;     ///< May be a secret: never log it.
  bool expands = false;  ///< The value is still shell text, since it names variables of the host where it is set.

  bool operator==(const Setting&) const = default;
};

/// Reads `text` as a shell does between double quotes: `$NAME`, `${NAME}`, `${NAME:-word}`, `${NAME:+word}`, the last
/// two also without the colon, and backslashes. Further double quotes are dropped. No shell is run, so anything else
/// that one would expand is bad input.
Setting shell_setting(std::string name, std::string_view text);

/// With the variables of this process filled in.
std::string expanded_value(const Setting& setting);

}  // namespace lockstep
