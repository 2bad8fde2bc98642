// Times a launch on 16 SSH hosts, with and without a second's delay in every login.

#include <algorithm>
#include <array>
#include <chrono>

#include <pwd.h>

#include "engine/base/error.h"
#include "tests/support/program.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

constexpr int kHosts = 16;
constexpr int kRounds = 3;

void benchmark() {
  // The server asks this script for the user's keys in the middle of each login.
  const TempFolder folder;
  const std::string script = folder.write("keys", "");
  const SshCluster cluster({.hosts = kHosts,
                            .shared_home = true,
                            .server_config = fmt::format("AuthorizedKeysFile none\nAuthorizedKeysCommand /bin/sh {}\n"
                                                         "AuthorizedKeysCommandUser {}",
                                                         script, ::getpwuid(::geteuid())->pw_name)});
  const Arguments job = on_fixture("generate", "llama", "--prompt-ids 1 --max-new-tokens 1") +
                        Arguments{"--hostfile", cluster.write_hostfile(), "--ssh-config", cluster.config_file()};
  const auto seconds_with = [&](int delay) {
    folder.write("keys", fmt::format("sleep {}; cat '{}.pub'\n", delay, cluster.identity_file().string()));
    const auto start = std::chrono::steady_clock::now();
    if (const Outcome outcome = Program(job).wait(); outcome.code != 0) throw environment_error("{}", outcome.errors);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };

  fmt::print("The first launch, which copies the bundle: {:.2f} s\n", seconds_with(0));
  std::array<std::vector<double>, 2> times;
  for (int round = 0; round < kRounds; ++round) {
    for (const int delay : {0, 1}) times.at(delay).push_back(seconds_with(delay));
  }
  for (auto& series : times) std::ranges::sort(series);
  const double prompt = times[0][kRounds / 2];
  const double delayed = times[1][kRounds / 2];
  fmt::print("{} hosts, from start to exit, median of {}: {:.2f} s, and {:.2f} s with the delay ({:+.2f} s).\n", kHosts,
             kRounds, prompt, delayed, delayed - prompt);
}

}  // namespace
}  // namespace lockstep::test

int main() {
  try {
    lockstep::test::benchmark();
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
