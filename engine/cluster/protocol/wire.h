#pragma once

#include <cmath>
#include <concepts>
#include <filesystem>
#include <limits>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/json.h"
#include "engine/base/units.h"
#include "engine/cluster/protocol/codec.h"
#include "engine/cluster/protocol/field_list.h"
#include "engine/cluster/protocol/framing.h"

/// Values as JSON, by their field lists. It is slow to compile: include it only where a codec is instantiated.
namespace lockstep {

template <typename T>
concept Described = requires { Fields<T>::kName; };

/// How a T is written as JSON, and read back. Reading throws on a value of another shape.
template <typename T>
struct Wire;

template <typename T>
Json to_wire(const T& value) {
  return Wire<T>::write(value);
}

template <typename T>
T from_wire(const Json& json) {
  return Wire<T>::read(json);
}

inline Error unexpected(const Json& json, std::string_view expected) {
  return environment_error("expected {}, found {}", expected, json.type_name());
}

template <>
struct Wire<bool> {
  static Json write(bool value) { return value; }
  static bool read(const Json& json) { return json.get<bool>(); }
};

template <std::integral T>
struct Wire<T> {
  static Json write(T value) { return value; }
  static T read(const Json& json) {
    const bool fits = json.is_number_unsigned() ? std::in_range<T>(json.get<uint64_t>())
                                                : json.is_number_integer() && std::in_range<T>(json.get<int64_t>());
    if (!fits) throw unexpected(json, "a whole number in range");
    return json.get<T>();
  }
};

template <typename T>
  requires std::is_enum_v<T>
struct Wire<T> {
  using Number = std::underlying_type_t<T>;
  static Json write(T value) { return static_cast<Number>(value); }
  static T read(const Json& json) {
    const auto value = static_cast<T>(from_wire<Number>(json));
    if constexpr (requires { Values<T>::kLast; }) {
      if (value < Values<T>::kFirst || value > Values<T>::kLast)
        throw environment_error("{} is no known kind", dump_json(json));
    }
    return value;
  }
};

/// JSON has no number for infinity or NaN.
template <>
struct Wire<double> {
  static Json write(double value) {
    if (std::isnan(value)) return "nan";
    if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
    return value;
  }
  static double read(const Json& json) {
    if (json.is_number()) return json.get<double>();
    if (json == "nan") return std::numeric_limits<double>::quiet_NaN();
    if (json == "inf") return std::numeric_limits<double>::infinity();
    if (json == "-inf") return -std::numeric_limits<double>::infinity();
    throw unexpected(json, "a number");
  }
};

template <typename T>
struct Wire<std::optional<T>> {
  static Json write(const std::optional<T>& value) { return value ? to_wire(*value) : Json(); }
  static std::optional<T> read(const Json& json) {
    return json.is_null() ? std::nullopt : std::optional(from_wire<T>(json));
  }
};

/// Only lists of tokens are longer. They go as one string of numbers and spaces: an array would delay a long prompt's
/// first token by milliseconds in every process on its way.
inline constexpr size_t kLongestNumberArray = 1024;
std::string join_numbers(const std::vector<int32_t>& numbers);
std::vector<int32_t> split_numbers(std::string_view text);

template <typename T>
struct Wire<std::vector<T>> {
  static Json write(const std::vector<T>& values) {
    if constexpr (std::same_as<T, int32_t>) {
      if (values.size() > kLongestNumberArray) return join_numbers(values);
    }
    Json json = Json::array();
    for (const T& value : values) json.push_back(to_wire(value));
    return json;
  }
  static std::vector<T> read(const Json& json) {
    if constexpr (std::same_as<T, int32_t>) {
      if (json.is_string()) return split_numbers(json.get_ref<const std::string&>());
    }
    if (!json.is_array()) throw unexpected(json, "an array");
    std::vector<T> values;
    for (const Json& element : json) values.push_back(from_wire<T>(element));
    return values;
  }
};

bool is_utf8(std::string_view text);

/// A JSON string holds only UTF-8, so any other goes as an array of its bytes.
template <>
struct Wire<std::string> {
  static Json write(const std::string& text) {
    return is_utf8(text) ? Json(text) : to_wire(std::vector<uint8_t>(text.begin(), text.end()));
  }
  static std::string read(const Json& json) {
    if (json.is_string()) return json.get<std::string>();
    const auto bytes = from_wire<std::vector<uint8_t>>(json);
    return {bytes.begin(), bytes.end()};
  }
};

template <>
struct Wire<std::filesystem::path> {
  static Json write(const std::filesystem::path& path) { return to_wire(path.string()); }
  static std::filesystem::path read(const Json& json) { return from_wire<std::string>(json); }
};

/// Takes the first name off "a, b, c".
std::string take_name(std::string_view& names);

template <Described T>
struct Wire<T> {
  static Json write(const T& value) {
    Json json = Json::object();
    std::string_view names = Fields<T>::kFieldNames;
    size_t position = 0;
    [[maybe_unused]] const auto write_field = [&]<typename Field>(const Field& field) {
      std::string name = take_name(names);
      Json written = to_wire(field);
      if constexpr (kRequiredFields<T> != SIZE_MAX) {
        if (position++ >= kRequiredFields<T> && written == to_wire(Field())) return;
      }
      json[std::move(name)] = std::move(written);
    };
    std::apply([&](const auto&... field) { (write_field(field), ...); }, Fields<T>::of(value));
    return json;
  }
  static T read(const Json& json) {
    T value;
    std::string_view names = Fields<T>::kFieldNames;
    size_t position = 0;
    [[maybe_unused]] const auto read_field = [&]<typename Field>(Field& field) {
      const std::string name = take_name(names);
      if (position++ < kRequiredFields<T> || json.contains(name)) field = from_wire<Field>(json.at(name));
    };
    std::apply([&](auto&... field) { (read_field(field), ...); }, Fields<T>::of(value));
    return value;
  }
};

/// {"Name": value}, where an alternative that is no struct goes by its position.
template <typename... Alternative>
struct Wire<std::variant<Alternative...>> {
  using Variant = std::variant<Alternative...>;

  template <typename T>
  static std::string tag(size_t position) {
    if constexpr (Described<T>) {
      return std::string(Fields<T>::kName);
    } else {
      return std::to_string(position);
    }
  }
  static Json write(const Variant& variant) {
    Json json = Json::object();
    std::visit([&]<typename T>(const T& value) { json[tag<T>(variant.index())] = to_wire(value); }, variant);
    return json;
  }
  template <size_t Position = 0>
  static Variant read(const Json& json) {
    if constexpr (Position < sizeof...(Alternative)) {
      using T = std::variant_alternative_t<Position, Variant>;
      const auto found = json.find(tag<T>(Position));
      if (found == json.end()) return read<Position + 1>(json);
      return from_wire<T>(*found);
    } else {
      throw unexpected(json, "a known kind of message");
    }
  }
};

template <typename Message>
std::string encode(const Message& message) {
  std::string frame = dump_json(to_wire(message));
  if (frame.size() > kMaxFrameBytes) {
    throw bad_input("It takes {} to send, and the limit is {}.", format_bytes(std::ssize(frame)),
                    format_bytes(kMaxFrameBytes));
  }
  if (frame.size() > kSafeFrameBytes) parse_json(frame, "It");
  frame += '\n';
  return frame;
}

template <typename Message>
Message decode(std::string_view frame) {
  try {
    return from_wire<Message>(parse_json(frame, "it"));
  } catch (const std::exception& error) {
    throw environment_error("A control message is damaged: {}", error.what());
  }
}

}  // namespace lockstep
