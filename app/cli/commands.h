#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "app/options/command_line.h"

namespace lockstep::cli {

/// One of `lockstep`'s commands. A function below declares its options and says how it runs.
class Subcommand : public OptionGroup {
 public:
  explicit Subcommand(const OptionGroup& options) : OptionGroup(options) {}

  /// A value that lives as long as the command, for options to fill and for `run` to read.
  template <typename T>
  T& make(const auto&... arguments) {
    return *std::static_pointer_cast<T>(values_.emplace_back(std::make_shared<T>(arguments...)));
  }

  /// Called after the options have been read. Any end but success is thrown: an Error, a JobFault or an Interrupted.
  std::function<void()> run;

 private:
  std::vector<std::shared_ptr<void>> values_;
};

void generate_command(Subcommand& command);
void chat_command(Subcommand& command);
void batch_command(Subcommand& command);
void serve_command(Subcommand& command);
void start_command(Subcommand& command);
void jobs_command(Subcommand& command);
void attach_command(Subcommand& command);
void stop_command(Subcommand& command);
void plan_command(Subcommand& command);
void doctor_command(Subcommand& command);
void hosts_command(Subcommand& command);
void explain_command(Subcommand& command);
void audit_command(Subcommand& command);
void verify_command(Subcommand& command);
void selftest_command(Subcommand& command);
void bench_command(Subcommand& command);
void tokenize_command(Subcommand& command);

/// The command line of `lockstep`, with all of them.
class Commands {
 public:
  Commands();
  Commands(const Commands&) = delete;
  Commands& operator=(const Commands&) = delete;

  CommandLine& line() { return line_; }

  /// Once the line has been parsed without an exit code.
  const Subcommand& chosen() const { return commands_.at(chosen_); }

 private:
  void add(const char* name, const char* description, void (*declare)(Subcommand&));

  std::vector<Subcommand> commands_;
  size_t chosen_ = 0;
  CommandLine line_;
};

inline void declare_json_flag(const OptionGroup& options, bool& json) {
  options.flag("--json", "Print only JSON, one object a line", json);
}

}  // namespace lockstep::cli
