#include "engine/cluster/hostfile/host_names.h"

#include <algorithm>

#include <arpa/inet.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr size_t kMaxNameLength = 253;
constexpr int kMaxRanges = 8;

bool is_name_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' || c == '-' || c == '_';
}

bool is_plain_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameLength && name.front() != '-' &&
         std::ranges::all_of(name, is_name_character);
}

void require_short(std::string_view text, size_t limit) {
  if (text.size() > limit) throw bad_input("This is too long for a host name. Write one host a line.");
}

// The numbers of "01-04,07". Each is as wide as the start of its range.
std::vector<std::string> expand_numbers(std::string_view list) {
  std::vector<std::string> numbers;
  for (const std::string_view range : split_at(list, ',')) {
    const std::vector<std::string_view> ends = split_at(range, '-');
    const std::string_view start = trim_blanks(ends.front());
    const std::optional<int> first = parse_digits(start);
    const std::optional<int> last = parse_digits(trim_blanks(ends.back()));
    require_short(start, kMaxNameLength);
    if (!first || !last || ends.size() > 2 || *last < *first) {
      throw bad_input("'[{}]' is not a range of hosts. Write one like gpu[01-04,07], lowest number first.", list);
    }
    if (*last - *first >= kMaxHosts - std::ssize(numbers)) {
      throw bad_input("'[{}]' stands for more than {} hosts. Narrow the range.", list, kMaxHosts);
    }
    for (int offset = 0; offset <= *last - *first; ++offset) {
      numbers.push_back(fmt::format("{:0{}}", *first + offset, start.size()));
    }
  }
  return numbers;
}

}  // namespace

bool is_ipv6_address(std::string_view text) {
  const size_t percent = text.find('%');
  if (percent != std::string_view::npos && !is_plain_name(text.substr(percent + 1))) return false;
  in6_addr address{};
  return ::inet_pton(AF_INET6, std::string(text.substr(0, percent)).c_str(), &address) == 1;
}

std::vector<std::string> expand_host_ranges(std::string_view pattern) {
  require_short(pattern, 16 * kMaxNameLength);
  if (std::ranges::count(pattern, '[') > kMaxRanges) throw bad_input("A name has at most {} ranges.", kMaxRanges);
  std::vector<std::string> names{""};
  std::string_view rest = pattern;
  for (size_t open = rest.find('['); open != std::string_view::npos; open = rest.find('[')) {
    const size_t close = rest.find(']', open);
    if (close == std::string_view::npos) throw bad_input("'{}' lacks a ']'. Write a range like gpu[01-04].", pattern);
    const std::vector<std::string> numbers = expand_numbers(rest.substr(open + 1, close - open - 1));
    if (names.size() * numbers.size() > kMaxHosts) {
      throw bad_input("'{}' stands for more than {} hosts. Narrow the ranges.", pattern, kMaxHosts);
    }
    std::vector<std::string> longer;
    for (const std::string& name : names) {
      for (const std::string& number : numbers) {
        longer.push_back(fmt::format("{}{}{}", name, rest.substr(0, open), number));
        require_short(longer.back(), kMaxNameLength);
      }
    }
    names = std::move(longer);
    rest.remove_prefix(close + 1);
  }
  for (std::string& name : names) require_short(name += rest, kMaxNameLength);
  return names;
}

void check_host_name(std::string_view name) {
  if (is_ipv6_address(name)) return;
  if (name.empty()) throw bad_input("The host's name is missing. Write a line like 'node-a slots=2'.");
  if (!is_plain_name(name) || name.front() == '.') {
    throw bad_input(
        "'{}' is not a host name. Write an address, or a name of letters, digits, '.', '-' and '_' that starts with a "
        "letter or digit.",
        name);
  }
  in_addr address{};
  if (name.find_first_not_of("0123456789.") == std::string_view::npos &&
      ::inet_pton(AF_INET, std::string(name).c_str(), &address) != 1) {
    throw bad_input(
        "'{}' is not an IPv4 address. Write four numbers from 0 to 255 without leading zeros, like 10.0.0.5.", name);
  }
}

void check_user_name(std::string_view name) {
  // Directory services give names like ann@example.org.
  if (name.size() > kMaxNameLength || !std::ranges::all_of(split_at(name, '@'), is_plain_name)) {
    throw bad_input("'{}' is not a user name. Use letters, digits, '.', '-' and '_', or set User in the SSH config.",
                    name);
  }
}

}  // namespace lockstep
