#include "engine/protocol/wire.h"

#include <algorithm>

#include <utf8proc.h>

namespace lockstep {

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    utf8proc_int32_t character = 0;
    const auto length =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &character);
    if (length < 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string take_name(std::string_view& names) {
  const size_t length = std::min(names.find(','), names.size());
  std::string name(names.substr(0, length));
  names.remove_prefix(std::min(length + 2, names.size()));
  return name;
}

}  // namespace lockstep
