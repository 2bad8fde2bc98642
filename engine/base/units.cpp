#include "engine/base/units.h"

#include <array>
#include <cctype>
#include <charconv>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

int64_t parse_size(std::string_view text, double least_plain_bytes) {
  constexpr std::array<std::pair<std::string_view, double>, 14> kUnits{{{"", 1},
                                                                        {"b", 1},
                                                                        {"kb", 1e3},
                                                                        {"mb", 1e6},
                                                                        {"gb", 1e9},
                                                                        {"tb", 1e12},
                                                                        {"kib", 0x1p10},
                                                                        {"mib", 0x1p20},
                                                                        {"gib", 0x1p30},
                                                                        {"tib", 0x1p40},
                                                                        {"k", 0x1p10},
                                                                        {"m", 0x1p20},
                                                                        {"g", 0x1p30},
                                                                        {"t", 0x1p40}}};
  double value = 0;
  const auto [rest, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  std::string suffix;
  for (const char c : text.substr(rest - text.data())) {
    if (c != ' ') suffix += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  if (status == std::errc{} && suffix.empty() && value > 0 && value < least_plain_bytes) {
    throw bad_input("'{0}' needs a unit, such as {1}GiB or {1}MiB.", text, value);
  }
  for (const auto& [name, scale] : kUnits) {
    const double bytes = value * scale;
    if (status == std::errc{} && suffix == name && bytes >= 1 && bytes < 0x1p62) return static_cast<int64_t>(bytes);
  }
  throw bad_input("'{}' is not an amount of memory. Write it like 24GiB or 500MB.", text);
}

}  // namespace

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1023.95 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kUnits[unit]);
}

int64_t parse_bytes(std::string_view text) { return parse_size(text, 0x1p10); }

int64_t parse_device_memory(std::string_view text) { return parse_size(text, 0x1p26); }

Range parse_ports(std::string_view text) {
  constexpr int kLastPort = 65535;
  const std::string plain = replace_all(replace_all(text, "–", "-"), ":", "-");  // As documents and firewalls write it.
  const std::vector<std::string_view> ends = split_at(plain, '-');
  const int first = parse_digits(trim_blanks(ends.front())).value_or(0);
  const int last = parse_digits(trim_blanks(ends.back())).value_or(0);
  if (ends.size() > 2 || first < 1 || last < first || last > kLastPort) {
    throw bad_input("'{}' is no range of ports from 1 to {}. Write one like 50000-50019.", text, kLastPort);
  }
  return {first, last + 1};
}

std::string format_count(int64_t count) {
  std::string text = std::to_string(count);
  const int first_digit = count < 0 ? 1 : 0;
  for (int at = static_cast<int>(text.size()) - 3; at > first_digit; at -= 3) text.insert(at, 1, ',');
  return text;
}

std::string format_ranges(std::span<const int> numbers) {
  std::string text;
  for (size_t first = 0; first < numbers.size();) {
    size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ", ", numbers[first]);
    if (last > first) text += fmt::format("–{}", numbers[last]);
    first = last + 1;
  }
  return text;
}

}  // namespace lockstep
