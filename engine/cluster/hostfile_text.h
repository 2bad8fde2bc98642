#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// A text file's bytes as UTF-8 without a byte-order mark. They may be UTF-8, UTF-16 or Latin-1.
std::string decode_text(std::string_view bytes);

/// The length of the `model=`, `env=` or `wrapper=` setting that `text` starts with, or 0. Only a blank outside quotes
/// ends such a value, so that paths and lists may hold commas and comment marks.
size_t text_setting_length(std::string_view text);

/// A hostfile less its comments, with each kind of blank turned into a space. Every line stays in its place.
std::string significant_text(std::string_view text);

}  // namespace lockstep
