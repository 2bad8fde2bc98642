// Runs a command while the manual's example hosts, node-a and node-b, are SSH servers on this computer.
// EXAMPLE_CLUSTER names a folder with their `ssh_config`, their Hugging Face home `huggingface`, and in `shapes` the
// configs of the full-size models whose plans the manual shows.

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <string>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "tests/support/model_shapes.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

int run_with_cluster(char** command) {
  const TempFolder folder;
  const SshCluster cluster({.environment = {{"HF_HOME", folder.path() / "huggingface"}, {"HF_HUB_OFFLINE", "1"}}});
  std::filesystem::copy_file(cluster.config_file(), folder.path() / "ssh_config");
  folder.write("shapes/llama-70b/config.json", kLlama70B);
  folder.write("shapes/qwen2.5-32b/config.json", std::string(kQwen32B).insert(1, R"("dtype": "bfloat16", )"));
  ::setenv("EXAMPLE_CLUSTER", folder.path().c_str(), 1);
  pid_t child = 0;
  int status = 0;
  errno = ::posix_spawnp(&child, command[0], nullptr, nullptr, command, environ);
  if (errno != 0 || ::waitpid(child, &status, 0) != child) throw system_error("Cannot run {}", command[0]);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

}  // namespace
}  // namespace lockstep::test

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw lockstep::bad_input("Usage: with_example_cluster COMMAND...");
    return lockstep::test::run_with_cluster(argv + 1);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
