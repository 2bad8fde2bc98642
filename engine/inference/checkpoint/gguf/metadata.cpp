#include "engine/inference/checkpoint/gguf/metadata.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>
#include <utility>

#include "engine/base/excerpt.h"
#include "engine/base/unicode/utf8.h"
#include "engine/inference/checkpoint/binary_file.h"

namespace lockstep::gguf {
namespace {

/// Calls `visit` with a zero of the type.
template <typename Visitor>
auto with_number_type(ValueType type, const Visitor& visit) {
  using enum ValueType;
  switch (type) {
    case I8:
      return visit(int8_t{});
    case U16:
      return visit(uint16_t{});
    case I16:
      return visit(int16_t{});
    case U32:
      return visit(uint32_t{});
    case I32:
      return visit(int32_t{});
    case U64:
      return visit(uint64_t{});
    case I64:
      return visit(int64_t{});
    case F32:
      return visit(float{});
    case F64:
      return visit(double{});
    default:
      return visit(uint8_t{});
  }
}

double shortest_decimal(float value) {
  const std::string digits = fmt::format("{}", value);
  double decimal = value;
  std::from_chars(digits.data(), digits.data() + digits.size(), decimal);
  return decimal;
}

}  // namespace

size_t value_bytes(ValueType type) {
  return with_number_type(type, [](auto zero) { return sizeof zero; });
}

Metadata::Metadata(std::string file, std::string header, Values values)
    : file_(std::move(file)), header_(std::move(header)), values_(std::move(values)) {}

size_t Metadata::count(std::string_view key) const { return has(key) ? values_.find(key)->second.count : 0; }

std::vector<double> Metadata::numbers(std::string_view key) const {
  if (!has(key)) return {};
  const Value& value = values_.find(key)->second;
  if (value.type == ValueType::String) throw damaged(key, "is text, and must be a number");
  std::vector<double> all(value.count);
  with_number_type(value.type, [&]<typename Number>(Number) {
    for (size_t index = 0; index < all.size(); ++index) {
      all[index] =
          static_cast<double>(load_number<Number>({&header_[value.offset + index * sizeof(Number)], sizeof(Number)}));
    }
  });
  return all;
}

std::optional<double> Metadata::number(std::string_view key) const {
  const std::vector<double> all = numbers(key);
  if (all.empty()) return std::nullopt;
  if (!std::isfinite(all.front())) throw damaged(key, "is not finite");
  if (std::ranges::count(all, all.front()) != std::ssize(all)) {
    throw bad_input("{} gives its layers different values of {}. Lockstep supports one for all.", file_, key);
  }
  const bool is_float = values_.find(key)->second.type == ValueType::F32;
  return is_float ? shortest_decimal(static_cast<float>(all.front())) : all.front();
}

std::optional<int> Metadata::integer(std::string_view key) const {
  const std::optional<double> value = number(key);
  if (!value) return std::nullopt;
  if (*value < 0 || *value > INT_MAX || *value != std::floor(*value)) {
    throw damaged(key, fmt::format("is {}, and must be a whole number from 0 to {}", *value, INT_MAX));
  }
  return static_cast<int>(*value);
}

std::optional<bool> Metadata::flag(std::string_view key) const {
  const std::optional<double> value = number(key);
  return value ? std::optional(*value != 0) : std::nullopt;
}

std::vector<std::string_view> Metadata::texts(std::string_view key) const {
  if (!has(key)) return {};
  const Value& value = values_.find(key)->second;
  if (value.type != ValueType::String) throw damaged(key, "is a number, and must be text");
  std::vector<std::string_view> all(value.count);
  const char* next = header_.data() + value.offset;
  for (std::string_view& text : all) {
    text = {next + sizeof(uint64_t), load_number<uint64_t>({next, sizeof(uint64_t)})};
    if (utf8::find_invalid(text)) throw damaged(key, "is not UTF-8");
    next += sizeof(uint64_t) + text.size();
  }
  return all;
}

std::optional<std::string_view> Metadata::text(std::string_view key) const {
  if (count(key) > 1) throw damaged(key, "is a list, and must be one text");
  const std::vector<std::string_view> all = texts(key);
  return all.empty() ? std::nullopt : std::optional(all.front());
}

Error Metadata::damaged(std::string_view key, std::string_view fault) const {
  return bad_input("{} is damaged: {} {}.", file_, key, fault);
}

Error Metadata::unsupported(std::string_view key, std::string_view supported) const {
  std::string value = "unset";
  if (count(key) > 0) {
    const bool is_text = values_.find(key)->second.type == ValueType::String;
    value = is_text ? '"' + excerpt(texts(key).front()) + '"' : fmt::format("{:g}", numbers(key).front());
  }
  return bad_input("In {}, {} is {}. Lockstep supports {}.", file_, key, value, supported);
}

}  // namespace lockstep::gguf
