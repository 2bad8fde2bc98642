#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/cluster/hostfile/hostfile.h"

namespace lockstep {

/// The first line that is not UTF-8 text.
std::optional<HostfileProblem> encoding_problem_of(std::string_view text);

/// A text file's bytes as UTF-8. Anything but UTF-8, or the form that a byte-order mark names, is bad input that names
/// `source`.
std::string decode_text(std::string_view bytes, std::string_view source);

/// The length of the `model=`, `env=` or `wrapper=` setting that `text` starts with, or 0. Only a blank outside quotes
/// ends such a value, so that paths and lists may hold commas and comment marks.
size_t text_setting_length(std::string_view text);

/// A hostfile less its comments, with each kind of blank turned into a space. Every line stays in its place.
std::string significant_text(std::string_view text);

}  // namespace lockstep
