#include "app/options/command_line.h"

#include <algorithm>
#include <sstream>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include "app/options/output.h"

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

CommandHelp help_of(const CLI::App& app) {
  CommandHelp help{app.get_name(), app.get_description()};
  for (const CLI::Option* option : app.get_options()) {
    help.options.push_back({option->get_positional() ? "" : option->get_name(), option->get_type_name(),
                            option->get_description(), option->get_group(), option->get_required()});
  }
  for (const CLI::App* command : app.get_subcommands({})) {
    if (!command->get_group().empty()) help.commands.push_back(help_of(*command));
  }
  return help;
}

/// CLI11's own message lists them last first.
std::string describe_extras(const CLI::App& app) {
  const std::vector<std::string> words = app.remaining(/*recurse=*/true);
  const bool wants_command = !app.get_subcommands({}).empty() && app.get_subcommands().empty();
  if (wants_command && !words.empty() && !words.front().starts_with('-')) {
    return fmt::format("There is no command '{}'.", words.front());
  }
  return fmt::format("{} not expected: {}", words.size() == 1 ? "This argument was" : "These arguments were",
                     fmt::join(words, " "));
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

void OptionGroup::flag(const std::string& name, const std::string& help, bool& target, bool state) const {
  app_->add_flag_callback(
          spellings(name), [&target, state] { target = state; }, help)
      ->group(heading_)
      ->trigger_on_parse();
}

CommandLine::CommandLine(const std::string& program, const std::string& description)
    : app_(std::make_unique<CLI::App>(description, program)) {
  app_->formatter(std::make_shared<HelpFormatter>());
  app_->get_formatter()->column_width(kHelpColumn);
  app_->set_version_flag("--version", program + " " LOCKSTEP_VERSION);
  app_->require_subcommand(0, 1);
}

CommandLine::CommandLine(CommandLine&& other) noexcept = default;

CommandLine::~CommandLine() = default;

OptionGroup CommandLine::options() { return {*app_, kPlainHeading}; }

OptionGroup CommandLine::command(const std::string& name, const std::string& description,
                                 std::function<void()> chosen) {
  const char* heading = description.empty() ? "" : "Commands";
  return {*app_->add_subcommand(name, description)->group(heading)->callback(std::move(chosen)), kPlainHeading};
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
    write_notice(app_->help());
  } catch (const CLI::Success& request) {
    std::ostringstream answer;
    app_->exit(request, answer);
    write_result(answer.str());
    return 0;
  } catch (const CLI::ParseError& error) {
    const bool has_extras = dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr;
    write_notice(fmt::format("{}: {}\nRun with --help to see the options.\n", app_->get_name(),
                             has_extras ? describe_extras(*app_) : error.what()));
  } catch (const Error& error) {
    write_notice(fmt::format("{}: {}\n", app_->get_name(), error.what()));
  }
  return static_cast<int>(ErrorKind::BadInput);
}

CommandHelp CommandLine::describe() const { return help_of(*app_); }

}  // namespace lockstep
