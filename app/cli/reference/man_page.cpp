#include "app/cli/reference/man_page.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "engine/base/strings.h"

namespace lockstep::cli {
namespace {

struct Group {
  std::string heading;
  std::vector<OptionHelp> options;

  bool operator==(const Group&) const = default;
};

std::string roff(const std::string& text) {
  std::string escaped = text;
  for (const auto& [from, to] :
       {std::pair{"\\", "\\e"}, {"-", "\\-"}, {"'", "\\(aq"}, {"`", "\\(ga"}, {"\"", "\\(dq"}, {"~", "\\(ti"}}) {
    escaped = replace_all(escaped, from, to);
  }
  return escaped.starts_with('.') ? "\\&" + escaped : escaped;
}

/// In the order of their first options.
std::vector<Group> groups_of(const CommandHelp& command) {
  std::vector<Group> groups;
  for (const OptionHelp& option : command.options) {
    if (option.name == "--help" || option.name == "--version") continue;  // The page's own text has these.
    auto group = std::ranges::find(groups, option.heading, &Group::heading);
    if (group == groups.end()) group = groups.insert(group, {option.heading});
    group->options.push_back(option);
  }
  return groups;
}

std::string list_options(const Group& group) {
  std::string text;
  for (const OptionHelp& option : group.options) {
    std::vector<std::string> words;
    if (!option.name.empty()) words.push_back(fmt::format("\\fB{}\\fR", roff(option.name)));
    if (!option.placeholder.empty()) words.push_back(fmt::format("\\fI{}\\fR", roff(option.placeholder)));
    text += fmt::format(".TP\n{}\n{}.\n", fmt::join(words, " "), roff(option.text));
  }
  return text;
}

std::string list_groups(const std::vector<Group>& groups) {
  std::string text;
  for (const Group& group : groups) {
    if (group.heading != kPlainHeading) text += fmt::format(".SS \"{}\"\n", roff(group.heading));
    text += list_options(group);
  }
  return text;
}

std::vector<Group> shared_groups(const CommandHelp& program) {
  std::vector<Group> seen;
  std::vector<Group> shared;
  for (const CommandHelp& command : program.commands) {
    for (const Group& group : groups_of(command)) {
      if (group.heading != kPlainHeading && std::ranges::count(seen, group) == 1) shared.push_back(group);
      seen.push_back(group);
    }
  }
  return shared;
}

std::string describe_command(const CommandHelp& command, const std::vector<Group>& shared) {
  std::string usage = command.name;
  for (const OptionHelp& option : command.options) {
    if (option.name.empty()) usage += option.is_required ? " " + option.placeholder : " [" + option.placeholder + "]";
  }
  std::string own;
  std::vector<std::string> others;
  for (const Group& group : groups_of(command)) {
    if (std::ranges::count(shared, group) > 0) {
      others.push_back(fmt::format("\\fB{}\\fR", roff(group.heading.substr(0, group.heading.find(" (")))));
    } else {
      own +=
          (group.heading == kPlainHeading ? "" : fmt::format(".PP\n{}:\n", roff(group.heading))) + list_options(group);
    }
  }
  return fmt::format(
      ".SS \"{}\"\n{}.\n{}{}", roff(usage), roff(command.description),
      others.empty() ? "" : fmt::format("It also takes the shared options under {}.\n", fmt::join(others, ", ")), own);
}

std::string reference_of(const CommandHelp& program) {
  if (program.commands.empty()) return ".SH OPTIONS\n" + list_groups(groups_of(program));
  const std::vector<Group> shared = shared_groups(program);
  std::string text = ".SH COMMANDS\n";
  for (const CommandHelp& command : program.commands) text += describe_command(command, shared);
  return text + ".SH \"SHARED OPTIONS\"\n" + list_groups(shared);
}

}  // namespace

std::string man_page(const CommandHelp& program, const std::string& page) {
  return replace_all(replace_all(page, "@VERSION@", LOCKSTEP_VERSION), "@REFERENCE@\n", reference_of(program));
}

}  // namespace lockstep::cli
