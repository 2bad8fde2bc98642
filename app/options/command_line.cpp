#include "app/options/command_line.h"

#include <algorithm>
#include <sstream>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include "app/options/output.h"
#include "app/options/suggestion.h"
#include "engine/base/strings.h"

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

OptionHelp help_of(const CLI::Option& option) {
  return {option.get_positional() ? "" : option.get_name(), option.get_type_name(), option.get_description(),
          option.get_group(), option.get_required()};
}

CommandHelp help_of(const CLI::App& app) {
  CommandHelp help{app.get_name(), app.get_description()};
  for (const CLI::Option* option : app.get_options()) help.options.push_back(help_of(*option));
  for (const CLI::App* command : app.get_subcommands({})) {
    if (!command->get_group().empty()) help.commands.push_back(help_of(*command));
  }
  return help;
}

std::string suggest_command(const std::string& word, const CLI::App& app) {
  std::vector<std::string> names;
  for (const CommandHelp& command : help_of(app).commands) names.push_back(command.name);
  const std::optional<std::string> meant = suggest_name(word, names);
  return meant ? fmt::format(" Did you mean '{}'?", *meant) : "";
}

/// A line for each word that seems to be meant as one of the options.
std::string suggest_options(const std::vector<std::string>& words, const CLI::App& command) {
  std::vector<std::string> names;
  for (const OptionHelp& option : help_of(command).options) {
    if (!option.name.empty()) names.push_back(option.name);
  }
  std::string lines;
  for (const std::string& word : words) {
    const std::string typed = word.substr(0, word.find('='));
    const std::optional<std::string> meant = typed.starts_with('-') ? suggest_name(typed, names) : std::nullopt;
    if (meant) lines += fmt::format("\nIn place of {}, did you mean {}?", typed, *meant);
  }
  return lines;
}

/// CLI11's own message lists them last first.
std::string describe_extras(const CLI::App& app) {
  const std::vector<std::string> words = app.remaining(/*recurse=*/true);
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  const bool wants_command = !app.get_subcommands({}).empty() && chosen.empty();
  if (wants_command && !words.empty() && !words.front().starts_with('-')) {
    return fmt::format("There is no command '{}'.{}", words.front(), suggest_command(words.front(), app));
  }
  return fmt::format("{} not expected: {}{}", words.size() == 1 ? "This argument was" : "These arguments were",
                     fmt::join(words, " "), suggest_options(words, chosen.empty() ? app : *chosen.front()));
}

}  // namespace

int parse_token_count(std::string_view text, int least) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  const std::string unit = ascii_lowercase(text.substr(digits.size()));
  if (digits.empty() || (unit != "k" && unit != "m")) return parse_number(text, least);
  const int64_t count = int64_t{parse_number<int>(digits)} << (unit == "k" ? 10 : 20);
  return parse_number(std::to_string(count), least);
}

std::vector<OptionHelp> OptionGroup::given() const {
  std::vector<OptionHelp> used;
  for (const CLI::Option* option : app_->get_options()) {
    if (option->count() > 0) used.push_back(help_of(*option));
  }
  return used;
}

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
    // The value of an unknown option may have been taken for an argument.
    const bool has_extras = app_->remaining_size(/*recurse=*/true) > 0;
    write_notice(fmt::format("{}: {}\n", app_->get_name(), has_extras ? describe_extras(*app_) : error.what()));
  }
  return static_cast<int>(ErrorKind::BadInput);
}

CommandHelp CommandLine::describe() const { return help_of(*app_); }

}  // namespace lockstep
