#include <csignal>

#include "app/cli/job_session.h"
#include "app/cli/json_format.h"
#include "app/cli/subcommand.h"
#include "app/cli/terminal.h"

namespace lockstep::cli {
namespace {

constexpr int kSignalExitBase = 128;

int run(Subcommand& command) {
  try {
    command.run();
    return 0;
  } catch (const JobFault& fault) {
    if (fault.wants_json) terminal().print_line(verdict_json(fault.verdict, fault.incident));
    return static_cast<int>(ErrorKind::Fault);
  } catch (const Interrupted& interruption) {
    terminal().note("Interrupted.");
    return kSignalExitBase + interruption.signal;
  }
}

int run(int argc, const char* const* argv) {
  std::vector<CommandEntry> entries{
      {"generate", "Answer prompts", generate_command()},
      {"chat", "Hold a conversation", chat_command()},
      {"batch", "Answer a folder of prompts", batch_command()},
      {"serve", "Serve OpenAI's and MII's HTTP APIs", serve_command()},
      {"plan", "Show how a job would be split, and its memory", plan_command()},
      {"bench", "Measure a job's speed against its device's limit", bench_command()},
      {"tokenize", "Turn standard input or a conversation into tokens", tokenize_command()},
  };
  for (const auto& more : {cluster_commands(), detached_commands(), fault_commands(), check_commands()}) {
    entries.insert(entries.end(), more.begin(), more.end());
  }
  Subcommand* chosen = nullptr;
  CommandLine line("lockstep", "Run a language model across machines, with the same answer on any split.");
  for (const CommandEntry& entry : entries) {
    Subcommand* command = entry.command.get();
    command->declare(line.command(entry.name, entry.description, [&chosen, command] { chosen = command; }));
  }
  const std::optional<int> exit_code = line.parse(argc, argv);
  return exit_code || chosen == nullptr ? exit_code.value_or(0) : run(*chosen);
}

}  // namespace
}  // namespace lockstep::cli

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);  // A reader that leaves is an error like any other, and the job is stopped properly.
  try {
    return lockstep::cli::run(argc, argv);
  } catch (const std::exception& error) {
    lockstep::cli::terminal().note(std::string("lockstep: ") + error.what());
    return static_cast<int>(lockstep::to_failure(error).kind);
  }
}
