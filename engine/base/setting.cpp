#include "engine/base/setting.h"

#include <cctype>
#include <cstdlib>
#include <functional>
#include <utility>

#include "engine/base/error.h"

namespace lockstep {
namespace {

constexpr size_t kMaxExpandedBytes = size_t{120} << 10;  // Linux starts no program with a variable of 128 KiB.
constexpr int kMaxNestedBraces = 16;

class ShellText {
 public:
  using Lookup = std::function<const char*(const std::string& name)>;  ///< Null for a variable that is not set.

  ShellText(std::string_view name, std::string_view text, Lookup lookup)
      : name_(name), rest_(text), lookup_(std::move(lookup)) {}

  /// Reads to the end or, within braces, past the closing one.
  std::string expand(int depth = 0) {
    if (depth > kMaxNestedBraces) throw refusal("nests ${…} too deeply");
    std::string value;
    while (depth == 0 ? !rest_.empty() : !take("}")) {
      if (rest_.empty()) throw refusal("has a '${' without its '}'");
      if (rest_.starts_with('`') || rest_.starts_with("$(")) {
        throw refusal("has a command or arithmetic, which Lockstep does not run. Write its result instead");
      }
      if (take("${")) {
        value += expand_braces(depth);
      } else if (take("$")) {
        value += expand_plain();
      } else if (!take("\"")) {
        if (rest_.size() > 1 && rest_[0] == '\\' && is_among(rest_[1], "$`\"\\")) rest_.remove_prefix(1);
        value += rest_.front();
        rest_.remove_prefix(1);
      }
      if (value.size() > kMaxExpandedBytes) throw refusal("grows beyond 120 KiB");
    }
    return value;
  }

 private:
  static bool is_among(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  std::string take_name() {
    if (!rest_.empty() && is_among(rest_.front(), "0123456789$!#*?@-")) {
      throw refusal("names one of a shell's own parameters. Write \\$ for a dollar sign");
    }
    std::string name;
    for (; !rest_.empty() && (std::isalnum(static_cast<unsigned char>(rest_[0])) != 0 || rest_[0] == '_');
         rest_.remove_prefix(1)) {
      name += rest_[0];
    }
    return name;
  }

  std::string expand_plain() {
    const std::string name = take_name();
    const char* value = name.empty() ? "$" : lookup_(name);
    return value != nullptr ? value : "";
  }

  std::string expand_braces(int depth) {
    const std::string name = take_name();
    if (!name.empty()) {
      const char* found = lookup_(name);
      std::string value = found != nullptr ? found : "";
      if (take("}")) return value;
      const bool is_set = take(":") ? !value.empty() : found != nullptr;
      if (const bool is_default = take("-"); is_default || take("+")) {
        std::string word = expand(depth + 1);
        return is_set == is_default ? value : word;
      }
    }
    throw refusal("has a ${…} other than ${NAME}, ${NAME:-word} and ${NAME:+word}");
  }

  Error refusal(std::string_view cause) const { return bad_input("The value of {} {}.", name_, cause); }

  std::string_view name_;
  std::string_view rest_;
  Lookup lookup_;
};

}  // namespace

Setting shell_setting(std::string name, std::string_view text) {
  bool expands = false;
  std::string value = ShellText(name, text, [&](const std::string& /*name*/) -> const char* {
                        expands = true;
                        return nullptr;
                      }).expand();
  return {std::move(name), expands ? std::string(text) : std::move(value), expands};
}

std::string expanded_value(const Setting& setting) {
  if (!setting.expands) return setting.value;
  return ShellText(setting.name, setting.value, [](const std::string& name) { return std::getenv(name.c_str()); })
      .expand();
}

}  // namespace lockstep
