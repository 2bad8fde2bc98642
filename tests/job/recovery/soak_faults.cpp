// soak_faults [FAULTS] [SEED]: deals real faults to one job on three SSH hosts, which has the options of `serve` with
// its graces scaled down. It fails unless every answer has the digest of an undisturbed run, nothing healthy is blamed,
// every outage within the grace is survived without a restart, and every device is in use again at the end.

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <map>
#include <random>

#include "app/options/job_arguments.h"
#include "engine/cluster/protocol/messages.h"
#include "engine/job/clocks.h"
#include "tests/job/recovery/soak_job.h"
#include "tests/support/processes.h"
#include "tests/support/scoped.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

constexpr int kHosts = 3;
constexpr double kReconnectSeconds = 15;  // Beyond the 10 s after which a host or a link is named.
constexpr double kStallGraceSeconds = 2;
constexpr double kProbationSeconds = 1.5;

class Soak {
 public:
  explicit Soak(unsigned seed) : random_(seed) {}

  void run(int faults) {
    struct Fault {
      const char* name;
      void (Soak::*deal)();
      int weight;
    };
    constexpr auto kFaults = std::to_array<Fault>({{"a rank ends", &Soak::end_rank, 4},
                                                   {"a rank freezes", &Soak::freeze_rank, 2},
                                                   {"a rank pauses", &Soak::pause_rank, 1},
                                                   {"an agent or relay ends", &Soak::end_agent, 2},
                                                   {"two faults at once", &Soak::double_fault, 3},
                                                   {"a fault during a restart", &Soak::disturb_restart, 3},
                                                   {"a host reboots", &Soak::reboot, 2},
                                                   {"a host loses power", &Soak::cut_power, 1},
                                                   {"an outage", &Soak::cause_outage, 4},
                                                   {"the controller is suspended", &Soak::suspend_controller, 1}});
    std::vector<int> weights;
    std::ranges::transform(kFaults, std::back_inserter(weights), &Fault::weight);
    std::discrete_distribution<size_t> choose(weights.begin(), weights.end());
    std::map<std::string, int> counts;
    try {
      for (int round = 1; round <= faults; ++round) {
        const Fault& fault = kFaults.at(choose(random_));
        fmt::print("{:.2f} {}: {}\n", steady_seconds(), round, fault.name);
        std::fflush(stdout);
        (this->*fault.deal)();
        job_.end_round();
        ++counts[fault.name];
      }
      job_.await_all_devices();
      job_.end_round();
    } catch (const std::exception& error) {
      throw environment_error("{}\n{}", job_.story(), error.what());
    }
    for (const auto& [name, count] : counts) fmt::print("{:5} {}\n", count, name);
    fmt::print(
        "{} faults and {} restarts. All {} answers have their digest, nothing healthy was blamed, and all {} ranks are "
        "in use. There were {} warnings of slow ranks.\n",
        faults, job_.restarts(), job_.answers(), job_.plan().ranks.size(), job_.slow_warnings());
  }

 private:
  JobOptions options() const {
    if (cluster_.network() == nullptr) throw environment_error("The soak needs network namespaces, and so root.");
    JobOptions job{.model = fixture("llama"),
                   .hostfile = folder_.write("hostfile", "node-a slots=2\nnode-b slots=1\nnode-c slots=1\n"),
                   .device = DeviceKind::Cpu,
                   .ssh_config = cluster_.config_file(),
                   .faults = {.stall_grace_seconds = kStallGraceSeconds, .probation_seconds = kProbationSeconds},
                   .reconnect_seconds = kReconnectSeconds};
    use_service_defaults(job);
    return job;
  }

  int below(size_t count) { return static_cast<int>(random_() % count); }
  double up_to(double limit) { return std::uniform_real_distribution<double>(0, limit)(random_); }
  void begin() { job_.begin_round(1 + below(60)); }
  int some_rank() { return below(job_.plan().ranks.size()); }
  int some_host() { return job_.plan().ranks[some_rank()].host.back() - 'a'; }
  int other_rank(int rank) {
    const int ranks = static_cast<int>(job_.plan().ranks.size());
    return (rank + 1 + below(std::max(1, ranks - 1))) % ranks;
  }
  const std::string& name_of(int host) const { return cluster_.hosts().at(host).alias; }
  const NamespaceNetwork& network() const { return *cluster_.network(); }

  bool runs_on(int process, int host) const {
    std::ifstream variables(fmt::format("/proc/{}/environ", process));
    for (std::string variable; std::getline(variables, variable, '\0');) {
      if (variable == "HOME=" + cluster_.hosts().at(host).home.string()) return true;
    }
    return false;
  }

  std::vector<int> signal_rank(int rank, int signal) {
    std::vector<int> processes = tag_.nodes(fmt::format("rank {}", rank));
    for (const int process : processes) {
      job_.damage().ranks.insert(rank);
      for (int host = 0; host < kHosts; ++host) {
        if (runs_on(process, host)) job_.damage().hosts_of_ranks.insert(name_of(host));
      }
      ::kill(process, signal);
    }
    return processes;
  }

  void signal_host(int host, const std::string& role, int signal) {
    job_.damage().killed_hosts.insert(name_of(host));
    for (const int process : tag_.nodes(role)) {
      if (runs_on(process, host)) ::kill(process, signal);
    }
  }

  void isolate(int host) const {
    for (int other = NamespaceNetwork::kController; other < kHosts; ++other) {
      if (other != host) network().cut(host, other);
    }
  }

  /// Two kills of one rank, before the same request has another token, are what marks a request as the cause. So the
  /// second blow spares that rank.
  void deal_second_blow(int struck_rank) {
    const int rank = other_rank(struck_rank);
    if (rank == struck_rank || below(3) == 0) return signal_host(some_host(), "agent", SIGKILL);
    signal_rank(rank, below(2) == 0 ? SIGKILL : SIGSTOP);
  }

  void end_rank() {
    begin();
    signal_rank(some_rank(), std::array{SIGKILL, SIGTERM, SIGALRM}.at(below(3)));
  }

  void freeze_rank() {
    begin();
    signal_rank(some_rank(), SIGSTOP);
  }

  void pause_rank() {
    begin();
    const int rank = some_rank();
    signal_rank(rank, SIGSTOP);
    job_.wait_for(up_to(2 * kStallGraceSeconds));
    signal_rank(rank, SIGCONT);
  }

  void end_agent() {
    begin();
    signal_host(some_host(), below(2) == 0 ? "agent" : "relay", below(2) == 0 ? SIGKILL : SIGTERM);
  }

  void double_fault() {
    begin();
    const int rank = some_rank();
    signal_rank(rank, below(2) == 0 ? SIGKILL : SIGSTOP);
    job_.wait_for(up_to(0.05));
    deal_second_blow(rank);
  }

  void disturb_restart() {
    begin();
    const int rank = some_rank();
    const int restarts = job_.restarts();
    signal_rank(rank, SIGKILL);
    job_.wait_until([&] { return job_.restarts() > restarts; }, "a restart");
    job_.wait_for(up_to(1.5));
    deal_second_blow(rank);
  }

  void reboot() {
    begin();
    const int host = some_host();
    signal_host(host, "", SIGTERM);
    network().run(host, "nft add rule inet test in tcp dport 22 reject with tcp reset");
    job_.wait_for(up_to(kReconnectSeconds / 2));
    network().restore();
  }

  void cut_power() {
    begin();
    const int host = some_host();
    isolate(host);
    signal_host(host, "", SIGKILL);
    job_.wait_for(up_to(2 * kReconnectSeconds));
    network().restore();
  }

  /// Of a whole host, of its SSH alone, or of the link between two hosts.
  void cause_outage() {
    job_.await_all_devices();
    begin();
    const int host = some_host();
    const int kind = below(4);
    const double end_seconds = steady_seconds() + up_to(kReconnectSeconds);
    job_.damage() = {.cut_hosts = {name_of(host)}, .is_survivable = true};
    if (kind < 2) isolate(host);
    if (kind == 2) network().cut(host, NamespaceNetwork::kController);
    if (kind == 3) network().cut(host, (host + 1) % kHosts);
    job_.wait_for(end_seconds - steady_seconds());
    network().restore();
  }

  /// For less than the grace, or for more than the agents wait.
  void suspend_controller() {
    job_.await_all_devices();
    begin();
    const bool is_short = below(2) == 0;
    job_.damage().is_survivable = is_short;
    ::kill(job_.controller_id(), SIGSTOP);
    job_.wait_for(is_short ? up_to(kReconnectSeconds) : kReconnectSeconds + kSuspectSilence.count() + up_to(3));
    ::kill(job_.controller_id(), SIGCONT);
  }

  std::mt19937 random_;
  ProcessTag tag_;
  TempFolder folder_;
  ScopedVariable state_{"XDG_STATE_HOME", folder_.path()};
  SshCluster cluster_{{.hosts = kHosts, .environment = {{ProcessTag::kVariable, tag_.value()}}, .namespaces = true}};
  SoakJob job_{options()};
};

}  // namespace
}  // namespace lockstep::test

int main(int argc, char** argv) {
  try {
    const unsigned seed = argc > 2 ? std::stoul(argv[2]) : std::random_device{}();
    fmt::print("seed {}\n", seed);
    lockstep::test::Soak(seed).run(argc > 1 ? std::stoi(argv[1]) : 500);
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
