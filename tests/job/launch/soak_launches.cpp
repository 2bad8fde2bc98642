// soak_launches [ROUNDS] [SEED]: launches on two SSH hosts, ends each job in a random way at a random moment, and fails
// if a process, a socket, a shared-memory segment or a half-copied bundle is left.

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <random>
#include <thread>

#include "engine/base/error.h"
#include "tests/support/program.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

using Clock = std::chrono::steady_clock;

struct Blow {
  const char* role;  ///< Of the node process that gets `signal` first, if any.
  int signal;
  int controller_signal;
};

constexpr auto kBlows = std::to_array<Blow>({{nullptr, 0, SIGINT},
                                             {nullptr, 0, SIGTERM},
                                             {nullptr, 0, SIGKILL},
                                             {"rank", SIGKILL, SIGINT},
                                             {"rank", SIGSTOP, SIGINT},
                                             {"rank", SIGSTOP, SIGKILL},
                                             {"agent", SIGKILL, SIGTERM},
                                             {"agent", SIGSTOP, SIGKILL},
                                             {"relay", SIGKILL, SIGINT}});

// Only a namespace tells this job's sockets and segments from those of other programs.
std::string leftovers(const SshCluster& cluster, const ProcessTag& tag) {
  std::string found;
  for (const int id : tag.nodes()) found += fmt::format("process {}\n", id);
  for (int host = 0; cluster.network() != nullptr && host < std::ssize(cluster.hosts()); ++host) {
    found += cluster.network()->run(
        host, fmt::format("ss -Hxa; ss -Htan exclude time-wait '( not sport = :22 )'; ls /dev/shm\n"
                          "find '{}' -name 'node-draft*' 2>/dev/null || :",
                          cluster.hosts()[host].home.string()));
  }
  return found;
}

void soak(int rounds, unsigned seed) {
  fmt::print("seed {}\n", seed);
  std::mt19937 random(seed);
  const ProcessTag tag;
  const SshCluster cluster({.environment = {{ProcessTag::kVariable, tag.value()}}, .namespaces = true});
  for (int host = 0; cluster.network() != nullptr && host < 2; ++host) {
    cluster.network()->run(host, "mount -t tmpfs none /dev/shm");
  }
  const Arguments job = on_fixture("generate", "llama",
                                   "--prompt-ids 1,5 --ignore-eos --max-new-tokens 500 --num-return-sequences 1000") +
                        Arguments{"--hostfile", cluster.write_hostfile(2), "--ssh-config", cluster.config_file()};
  // Moments are spread over the time of a launch, from its start or from its first rank. The second needs no copying.
  Clock::duration launch_time{};
  for (int round = 0; round < 2; ++round) {
    const Clock::time_point start = Clock::now();
    Program(job + words("--max-new-tokens 1 --num-return-sequences 1")).wait();
    launch_time = Clock::now() - start;
  }

  int with_ranks = 0;
  Clock::duration slowest{};
  for (int round = 0; round < rounds; ++round) {
    if (round % 10 == 0) std::filesystem::remove_all(cluster.hosts()[1].home / ".cache");
    Program lockstep(job);
    if (round % 2 == 1) eventually([&] { return !tag.nodes("rank").empty(); });
    std::this_thread::sleep_for(launch_time * (random() % 100) / 100);
    with_ranks += tag.nodes("rank").empty() ? 0 : 1;
    const Blow& blow = kBlows.at(random() % kBlows.size());
    if (const auto victims = blow.role != nullptr ? tag.nodes(blow.role) : std::vector<int>{}; !victims.empty()) {
      ::kill(victims[random() % victims.size()], blow.signal);
    }
    ::kill(lockstep.id(), blow.controller_signal);
    const Clock::time_point struck = Clock::now();
    lockstep.wait();
    tag.all_end();
    slowest = std::max(slowest, Clock::now() - struck);
    if (!eventually([&] { return leftovers(cluster, tag).empty(); })) {
      throw environment_error("Round {} left:\n{}", round, leftovers(cluster, tag));
    }
  }
  fmt::print("{} rounds left nothing; ranks were running in {}. The slowest clean-up took {:.1f} s.\n", rounds,
             with_ranks, std::chrono::duration<double>(slowest).count());
}

}  // namespace
}  // namespace lockstep::test

int main(int argc, char** argv) {
  try {
    lockstep::test::soak(argc > 1 ? std::stoi(argv[1]) : 100, argc > 2 ? std::stoul(argv[2]) : std::random_device{}());
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
