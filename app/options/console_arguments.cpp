#include "app/options/console_arguments.h"

#include <filesystem>
#include <fstream>

#include "app/options/job_arguments.h"

namespace lockstep {
namespace {

/// An incident is JSON, and no hostfile starts with a brace. Whoever opens the file says what else is wrong with it.
bool looks_like_incident(const std::string& file) {
  std::error_code absent;
  char first = 0;
  if (std::filesystem::is_regular_file(file, absent)) std::ifstream(file) >> first;
  return first == '{' || file.ends_with(".json");
}

}  // namespace

CommandLine console_command_line(ConsoleArguments& arguments) {
  CommandLine line("lockstep-console", "Run a language model across machines, and see what every rank is doing.");
  line.options().flag("--launch", "Start the job at once", arguments.launch);
  line.options().text("--prompt", "TEXT", "Send this once the job is ready", arguments.prompt);
  line.options().value("[file]", "FILE", "A hostfile or an incident file to open", [&](const std::string& file) {
    if (looks_like_incident(file)) {
      arguments.incident = file;
    } else if (arguments.job.hostfile) {
      throw bad_input("{} would be a second hostfile, beside that of --hostfile.", file);
    } else {
      arguments.job.hostfile = file;
    }
  });
  declare_job_options(line.options(), arguments.job);
  return line;
}

}  // namespace lockstep
