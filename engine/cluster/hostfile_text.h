#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// A text file's bytes as UTF-8 without a byte-order mark. They may be UTF-8, UTF-16 or Latin-1.
std::string decode_text(std::string_view bytes);

/// Every line of a hostfile, less its comments, with each kind of blank turned into a space.
std::vector<std::string> significant_lines(std::string_view text);

}  // namespace lockstep
