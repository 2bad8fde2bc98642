#include "engine/cluster/protocol/wire.h"

#include <algorithm>
#include <charconv>

#include <fmt/ranges.h>

#include "engine/base/unicode/utf8.h"

namespace lockstep {

bool is_utf8(std::string_view text) { return !utf8::find_invalid(text); }

std::string join_numbers(const std::vector<int32_t>& numbers) { return fmt::to_string(fmt::join(numbers, " ")); }

std::vector<int32_t> split_numbers(std::string_view text) {
  std::vector<int32_t> numbers;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data();;) {
    const auto [after, error] = std::from_chars(next, end, numbers.emplace_back());
    if (error != std::errc() || (after != end && *after != ' ')) throw environment_error("expected whole numbers");
    if (after == end) return numbers;
    next = after + 1;
  }
}

std::string take_name(std::string_view& names) {
  const size_t length = std::min(names.find(','), names.size());
  std::string name(names.substr(0, length));
  names.remove_prefix(std::min(length + 2, names.size()));
  return name;
}

}  // namespace lockstep
