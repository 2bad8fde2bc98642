#include "engine/cluster/protocol/wire.h"

#include <algorithm>

#include "engine/base/unicode/utf8.h"

namespace lockstep {

bool is_utf8(std::string_view text) { return !utf8::find_invalid(text); }

std::string take_name(std::string_view& names) {
  const size_t length = std::min(names.find(','), names.size());
  std::string name(names.substr(0, length));
  names.remove_prefix(std::min(length + 2, names.size()));
  return name;
}

}  // namespace lockstep
