#pragma once

#include <map>
#include <string>
#include <string_view>

#include "engine/inference/checkpoint/binary_file.h"

namespace lockstep {

constexpr std::string_view kZipMemberStart = "PK\x03\x04";

/// Where the bytes of each member of a ZIP or ZIP64 archive lie, by name. They are read in place, so a member that is
/// compressed or encrypted is bad input.
std::map<std::string, FileSpan> list_zip_members(const BinaryFile& file);

}  // namespace lockstep
