#include "app/cli/commands.h"

#include "engine/job/daemon/gateway.h"

namespace lockstep::cli {
namespace {

void controller_command(Subcommand& command) {
  auto& action = command.make<std::string>();
  auto& id = command.make<std::string>();
  command.text("action", "ACTION", "Lockstep runs this command for you", action);
  command.text("--job", "ID", "The job that it concerns", id);

  command.run = [&] { run_gateway(action, id); };
}

}  // namespace

Commands::Commands() : line_("lockstep", "Run a language model across machines, with the same answer on any split.") {
  add("generate", "Answer prompts", generate_command);
  add("chat", "Hold a conversation", chat_command);
  add("batch", "Answer a file or a folder of prompts", batch_command);
  add("serve", "Serve OpenAI's and MII's HTTP APIs", serve_command);
  add("start", "Start a job that outlives the terminal, here or on a host", start_command);
  add("jobs", "List the jobs that run in the background", jobs_command);
  add("attach", "Show a job's state, follow it, or send it prompts", attach_command);
  add("stop", "Stop a job", stop_command);
  add("plan", "Show how a job would be split, and its memory", plan_command);
  add("doctor", "Check every host and link, and report the environment", doctor_command);
  add("hosts", "Read a hostfile and apply the filters, without connecting", hosts_command);
  add("explain", "Diagnose an incident file again, offline", explain_command);
  add("audit", "Replay a request on other splits, and name a rank that computes wrongly", audit_command);
  add("verify", "Make recorded answers again, and compare every bit", verify_command);
  add("selftest", "Check the kernels on this computer's devices", selftest_command);
  add("bench", "Measure a job's speed against its device's limit", bench_command);
  add("tokenize", "Turn standard input or a conversation into tokens", tokenize_command);
  add(kGatewayCommand, "", controller_command);
}

void Commands::add(const char* name, const char* description, void (*declare)(Subcommand&)) {
  const auto choose = [this, index = commands_.size()] { chosen_ = index; };
  declare(commands_.emplace_back(line_.command(name, description, choose)));
}

}  // namespace lockstep::cli
