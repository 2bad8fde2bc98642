#include "app/options/console_arguments.h"

#include "app/options/job_arguments.h"

namespace lockstep {

std::optional<int> parse_console_arguments(int argc, const char* const* argv, ConsoleArguments& arguments) {
  CommandLine line("lockstep-console", "Run a language model across machines, and see what every rank is doing.");
  line.options().flag("--launch", "Start the job at once", arguments.launch);
  line.options().text("--prompt", "TEXT", "Send this once the job is ready", arguments.prompt);
  declare_job_options(line.options(), arguments.job);
  return line.parse(argc, argv);
}

}  // namespace lockstep
