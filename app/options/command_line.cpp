#include "app/options/command_line.h"

#include <algorithm>

#include <CLI/CLI.hpp>

namespace lockstep {
namespace {

constexpr int kHelpColumn = 32;

/// Shows one spelling of each option.
class HelpFormatter : public CLI::Formatter {
 public:
  std::string make_option_name(const CLI::Option* option, bool /*positional*/) const override {
    return option->get_name();
  }
};

std::string spellings(const std::string& name) {
  if (!name.starts_with("--")) return name;
  std::string underscored = name;
  std::replace(underscored.begin() + 2, underscored.end(), '-', '_');
  return underscored == name ? name : name + "," + underscored;
}

}  // namespace

void OptionGroup::value(const std::string& name, const std::string& placeholder, const std::string& help,
                        Handler handler) const {
  const CLI::callback_t take = [name, handler = std::move(handler)](const CLI::results_t& values) {
    try {
      handler(values.front());
    } catch (const Error& error) {
      throw bad_input("{}: {}", name, error.what());
    }
    return true;
  };
  const bool is_optional = name.starts_with('[');
  const std::string bare = is_optional ? name.substr(1, name.size() - 2) : name;
  CLI::Option* option = app_->add_option(spellings(bare), take, help)->type_name(placeholder)->group(heading_);
  if (name.starts_with('-')) {
    option->trigger_on_parse();
  } else if (!is_optional) {
    option->required();
  }
}

void OptionGroup::flag(const std::string& name, const std::string& help, bool& target) const {
  app_->add_flag_callback(spellings(name), [&target] { target = true; }, help)->group(heading_);
}

CommandLine::CommandLine(const std::string& program, const std::string& description)
    : app_(std::make_unique<CLI::App>(description, program)) {
  app_->formatter(std::make_shared<HelpFormatter>());
  app_->get_formatter()->column_width(kHelpColumn);
  app_->set_version_flag("--version", program + " " LOCKSTEP_VERSION);
  app_->require_subcommand(0, 1);
}

CommandLine::~CommandLine() = default;

OptionGroup CommandLine::options() { return {*app_, "Options"}; }

OptionGroup CommandLine::command(const std::string& name, const std::string& description,
                                 std::function<void()> chosen) {
  const char* heading = description.empty() ? "" : "Commands";
  return {*app_->add_subcommand(name, description)->group(heading)->callback(std::move(chosen)), "Options"};
}

std::optional<int> CommandLine::parse(int argc, const char* const* argv) {
  // CLI11 would take the word after "--option=" for its value.
  std::vector<std::string> reversed;
  for (int index = argc - 1; index > 0; --index) {
    std::string word = argv[index];
    if (word.starts_with("--") && word.find('=') == word.size() - 1) {
      reversed.emplace_back();
      word.pop_back();
    }
    reversed.push_back(std::move(word));
  }
  try {
    app_->parse(reversed);
    const bool has_commands = !app_->get_subcommands({}).empty();
    if (!has_commands || !app_->get_subcommands().empty()) return std::nullopt;
    fmt::print(stderr, "{}", app_->help());
  } catch (const CLI::Success& request) {
    return app_->exit(request);
  } catch (const CLI::ParseError& error) {
    fmt::print(stderr, "{}: {}\nRun with --help to see the options.\n", app_->get_name(), error.what());
  } catch (const Error& error) {
    fmt::print(stderr, "{}: {}\n", app_->get_name(), error.what());
  }
  return static_cast<int>(ErrorKind::BadInput);
}

}  // namespace lockstep
