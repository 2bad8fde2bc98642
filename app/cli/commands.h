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

std::unique_ptr<Subcommand> generate_command();
std::unique_ptr<Subcommand> chat_command();
std::unique_ptr<Subcommand> batch_command();
std::unique_ptr<Subcommand> serve_command();
std::unique_ptr<Subcommand> start_command();
std::unique_ptr<Subcommand> jobs_command();
std::unique_ptr<Subcommand> attach_command();
std::unique_ptr<Subcommand> stop_command();
std::unique_ptr<Subcommand> plan_command();
std::unique_ptr<Subcommand> doctor_command();
std::unique_ptr<Subcommand> hosts_command();
std::unique_ptr<Subcommand> explain_command();
std::unique_ptr<Subcommand> audit_command();
std::unique_ptr<Subcommand> selftest_command();
std::unique_ptr<Subcommand> bench_command();
std::unique_ptr<Subcommand> tokenize_command();
std::unique_ptr<Subcommand> controller_command();

/// The command line of `lockstep`, with all of them.
class Commands {
 public:
  Commands();
  Commands(const Commands&) = delete;
  Commands& operator=(const Commands&) = delete;

  CommandLine& line() { return line_; }

  /// Once the line has been parsed without an exit code.
  Subcommand& chosen() const { return *chosen_; }

 private:
  void add(const char* name, const char* description, std::unique_ptr<Subcommand> command);

  std::vector<std::unique_ptr<Subcommand>> commands_;
  Subcommand* chosen_ = nullptr;
  CommandLine line_;
};

inline void declare_json_flag(const OptionGroup& options, bool& json) {
  options.flag("--json", "Print only JSON, one object a line", json);
}

}  // namespace lockstep::cli
