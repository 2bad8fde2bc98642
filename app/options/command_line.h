#pragma once

#include <charconv>
#include <cmath>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "engine/base/error.h"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's.
class App;
}

namespace lockstep {

/// Reads a decimal number of at least `least`. Anything else is bad input.
template <typename Number>
Number parse_number(std::string_view text, Number least = std::numeric_limits<Number>::lowest()) {
  Number value{};
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (status == std::errc::result_out_of_range) throw bad_input("{} is out of range.", text);
  if (status != std::errc{} || end != text.data() + text.size() || !std::isfinite(value)) {
    const char* bound = std::is_unsigned_v<Number> ? " from 0" : "";
    throw bad_input("'{}' is not a {}number{}.", text, std::is_integral_v<Number> ? "whole " : "", bound);
  }
  if (value < least) throw bad_input("It must be at least {}, not {}.", least, value);
  return value;
}

/// Reads a number of tokens, where "32k" is 32 × 1,024 and "1m" is 1,024 × 1,024.
int parse_token_count(std::string_view text, int least = std::numeric_limits<int>::lowest());

struct OptionHelp {
  std::string name;         ///< Empty for a positional argument.
  std::string placeholder;  ///< Empty for a flag.
  std::string text;
  std::string heading;
  bool is_required = false;

  bool operator==(const OptionHelp&) const = default;
};

/// Declares the options of one program or command, under one heading of its help. Every name also works with
/// underscores. Targets and handlers must outlive the parsing.
class OptionGroup {
 public:
  /// Called for each use, in the order of the command line. It may throw an Error, which gains the option's name.
  using Handler = std::function<void(const std::string&)>;

  /// The same command, under another heading.
  OptionGroup under(std::string heading) const { return {*app_, std::move(heading)}; }

  /// A name without dashes declares a positional argument, which is required unless it is written "[name]".
  /// Shells complete the placeholders FILE, PATH and any that ends in FOLDER, and choices written as "a|b".
  void value(const std::string& name, const std::string& placeholder, const std::string& help, Handler handler) const;

  /// Sets `target` to `state`. Of two flags with one target, the later on the command line wins.
  void flag(const std::string& name, const std::string& help, bool& target, bool state = true) const;

  template <typename Target>
  void text(const std::string& name, const std::string& placeholder, const std::string& help, Target& target) const {
    value(name, placeholder, help, [&target](const std::string& given) { target = given; });
  }

  template <typename Number, typename Target>
  void number(const std::string& name, const std::string& help, Target& target,
              Number least = std::numeric_limits<Number>::lowest()) const {
    value(name, std::is_integral_v<Number> ? "N" : "X", help,
          [&target, least](const std::string& given) { target = parse_number(given, least); });
  }

  template <typename Target>
  void seconds(const std::string& name, const std::string& help, Target& target, double least) const {
    value(name, "SECONDS", help, [&target, least](const std::string& given) { target = parse_number(given, least); });
  }

  template <typename Target>
  void tokens(const std::string& name, const std::string& help, Target& target,
              int least = std::numeric_limits<int>::lowest()) const {
    value(name, "N", help, [&target, least](const std::string& given) { target = parse_token_count(given, least); });
  }

  /// After parsing: those of the command's options that were used, under any heading.
  std::vector<OptionHelp> given() const;

 private:
  friend class CommandLine;
  OptionGroup(CLI::App& app, std::string heading) : app_(&app), heading_(std::move(heading)) {}

  CLI::App* app_;
  std::string heading_;
};

/// What --help shows of a program or one of its commands.
struct CommandHelp {
  std::string name;
  std::string description;
  std::vector<OptionHelp> options;
  std::vector<CommandHelp> commands;
};

/// The heading of the options that were given no other.
inline constexpr const char* kPlainHeading = "Options";

/// A program's command line. It keeps CLI11, which is slow to compile, inside one file.
class CommandLine {
 public:
  CommandLine(const std::string& program, const std::string& description);
  CommandLine(CommandLine&& other) noexcept;
  ~CommandLine();

  OptionGroup options();

  /// `chosen` is called during parse() if the user picks this command. One without a description is not in the help.
  OptionGroup command(const std::string& name, const std::string& description, std::function<void()> chosen);

  /// Returns an exit code if the program is to end here: 0 after printing its help or version, and 2 after printing
  /// what is wrong. Throws if standard output cannot take the help.
  std::optional<int> parse(int argc, const char* const* argv);

  CommandHelp describe() const;

 private:
  std::unique_ptr<CLI::App> app_;
};

}  // namespace lockstep
