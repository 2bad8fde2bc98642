#pragma once

#include <memory>
#include <vector>

#include "app/options/command_line.h"

namespace lockstep::cli {

/// One of `lockstep`'s commands.
class Subcommand {
 public:
  virtual ~Subcommand() = default;

  virtual void declare(const OptionGroup& options) = 0;

  /// Runs after the options have been read. Any end but success is thrown: an Error, a JobFault or an Interrupted.
  virtual void run() = 0;
};

struct CommandEntry {
  const char* name;
  const char* description;
  std::shared_ptr<Subcommand> command;
};

/// The commands of each subfolder.
std::vector<CommandEntry> cluster_commands();
std::vector<CommandEntry> detached_commands();
std::vector<CommandEntry> fault_commands();
std::vector<CommandEntry> check_commands();

std::unique_ptr<Subcommand> generate_command();
std::unique_ptr<Subcommand> chat_command();
std::unique_ptr<Subcommand> batch_command();
std::unique_ptr<Subcommand> serve_command();
std::unique_ptr<Subcommand> plan_command();
std::unique_ptr<Subcommand> bench_command();
std::unique_ptr<Subcommand> tokenize_command();

}  // namespace lockstep::cli
