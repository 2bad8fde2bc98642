#include "app/cli/reference/completions.h"

#include <cstdint>
#include <vector>

#include <fmt/format.h>

#include "app/cli/terminal/text_format.h"
#include "engine/base/strings.h"

namespace lockstep::cli {
namespace {

enum class Takes : uint8_t { Nothing, Text, File, Folder, Choice };

Takes value_of(const OptionHelp& option) {
  const std::string& placeholder = option.placeholder;
  if (placeholder.empty()) return Takes::Nothing;
  if (placeholder == "FILE" || placeholder == "PATH") return Takes::File;
  if (placeholder.ends_with("FOLDER")) return Takes::Folder;
  return placeholder.find('|') == std::string::npos ? Takes::Text : Takes::Choice;
}

std::string choices_of(const OptionHelp& option) { return replace_all(option.placeholder, "|", " "); }

std::string bash_case(const std::string& name, const CommandHelp& command) {
  std::vector<std::string> entries;
  for (const OptionHelp& option : command.options) {
    const Takes takes = value_of(option);
    const std::string value = takes == Takes::File ? "FILE" : takes == Takes::Folder ? "FOLDER" : option.placeholder;
    entries.push_back(fmt::format("[{}]={}", option.name.empty() ? "positional" : option.name, shell_word(value)));
  }
  return fmt::format("    {}) takes=({}) ;;\n", shell_word(name), fmt::join(entries, " "));
}

std::string zsh_action(const OptionHelp& option) {
  const Takes takes = value_of(option);
  if (takes == Takes::File) return "_files";
  if (takes == Takes::Folder) return "_files -/";
  return takes == Takes::Choice ? "(" + choices_of(option) + ")" : " ";
}

/// The arguments of `_arguments`, each on a continuation line.
std::string zsh_options(const CommandHelp& command) {
  std::string text;
  for (const OptionHelp& option : command.options) {
    const bool is_flag = option.placeholder.empty();
    const std::string help = replace_all(replace_all(option.text, ":", "\\:"), "]", "\\]");
    std::string spec = option.is_required ? "" : ":";
    if (!option.name.empty()) spec = fmt::format(fmt::runtime(is_flag ? "{}[{}]" : "*{}=[{}]"), option.name, help);
    if (!is_flag) spec += fmt::format(":{}:{}", option.placeholder, zsh_action(option));
    text += " \\\n    " + shell_word(spec);
  }
  return text;
}

std::string fish_options(const std::string& start, const CommandHelp& command) {
  std::string text;
  for (const OptionHelp& option : command.options) {
    const Takes takes = value_of(option);
    if (option.name.empty()) {
      if (takes == Takes::File) text += start + " -F\n";
      continue;
    }
    text += fmt::format("{} -l {} -d {}", start, option.name.substr(2), shell_word(option.text));
    if (takes != Takes::Nothing) text += takes == Takes::File ? " -r -F" : " -x";
    if (takes == Takes::Folder) text += " -a '(__fish_complete_directories)'";
    if (takes == Takes::Choice) text += " -a " + shell_word(choices_of(option));
    text += '\n';
  }
  return text;
}

}  // namespace

std::string bash_completion(const CommandHelp& program, const std::string& script) {
  std::string cases = bash_case("", program);
  std::vector<std::string> names;
  for (const CommandHelp& command : program.commands) {
    cases += bash_case(command.name, command);
    names.push_back(command.name);
  }
  std::string text = replace_all(script, "@PROGRAM@", program.name);
  text = replace_all(text, "@FUNCTION@", "_" + replace_all(program.name, "-", "_"));
  text = replace_all(text, "@COMMANDS@", fmt::to_string(fmt::join(names, " ")));
  return replace_all(text, "@CASES@\n", cases);
}

std::string zsh_completion(const CommandHelp& program) {
  const std::string start = fmt::format("#compdef {}\n\n", program.name);
  if (program.commands.empty()) return fmt::format("{}_arguments{}\n", start, zsh_options(program));
  std::string commands;
  std::string cases;
  for (const CommandHelp& command : program.commands) {
    commands += fmt::format("  {}\n", shell_word(command.name + ":" + command.description));
    cases += fmt::format("  {}) _arguments{} ;;\n", command.name, zsh_options(command));
  }
  return fmt::format(R"({}local curcontext=$curcontext state state_descr line
local -A opt_args
local -a subcommands=(
{})
_arguments -C{} \
    ':command:{{_describe command subcommands}}' '*:: :->options' && return
[[ $state == options ]] || return
case $words[1] in
{}esac
)",
                     start, commands, zsh_options(program), cases);
}

std::string fish_completion(const CommandHelp& program) {
  const std::string start = "complete -c " + program.name;
  if (program.commands.empty()) return start + " -f\n" + fish_options(start, program);
  const std::string at_first = start + " -n __fish_use_subcommand";
  std::string text = start + " -f\n" + fish_options(at_first, program);
  for (const CommandHelp& command : program.commands) {
    text += fmt::format("{} -a {} -d {}\n", at_first, command.name, shell_word(command.description));
    // A later word may be a command's name too, as in --hostfile hosts.
    text += fish_options(fmt::format("{} -n 'contains -- {} (commandline -opc)[2]'", start, command.name), command);
  }
  return text;
}

}  // namespace lockstep::cli
