#include "tests/support/namespaces.h"

#include <fcntl.h>
#include <sched.h>

#include "engine/base/error.h"
#include "engine/os/subprocess.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

constexpr const char* kPrologue = "set -e; PATH=$PATH:/usr/sbin:/sbin\n";
constexpr const char* kFirewall =
    "nft add table inet test; nft add chain inet test in '{ type filter hook input priority 0; }'";

UniqueFd current_network() { return UniqueFd(::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC)); }

}  // namespace

bool NamespaceNetwork::allowed() {
  static const bool kAllowed = [] {
    if (::geteuid() != 0 || !find_in_path("unshare") || !find_in_path("nsenter")) return false;
    std::vector<std::string> trial = isolation();
    trial.insert(trial.end(),
                 {"/bin/sh", "-c",
                  fmt::format("{}ip link add one type veth peer name two; ip link add three type bridge; {}", kPrologue,
                              kFirewall)});
    return run_program(trial).ending.value().succeeded;
  }();
  return kAllowed;
}

NamespaceNetwork::NamespaceNetwork() : original_(current_network()) {
  if (::unshare(CLONE_NEWNET) != 0) throw system_error("Cannot create a network namespace");
  own_ = current_network();
  // Without an address of its own, a bridge takes that of a port, and changes it as ports come.
  run(kController, fmt::format("ip link set lo up; ip link add switch address 02:00:00:00:00:01 type bridge\n"
                               "ip address add {}/24 dev switch; ip link set switch up; {}",
                               address(kController), kFirewall));
}

NamespaceNetwork::~NamespaceNetwork() { ::setns(original_.get(), CLONE_NEWNET); }

std::vector<std::string> NamespaceNetwork::isolation() { return {"unshare", "--net", "--mount", "--uts"}; }

void NamespaceNetwork::attach(int process_id) {
  const int host = static_cast<int>(processes_.size());
  processes_.push_back(process_id);
  run(kController, fmt::format("ip link add port{0} type veth peer name {1} netns {2}\n"
                               "ip link set port{0} master switch up",
                               host, interface(host), process_id));
  run(host, fmt::format("ip link set lo up; ip address add {0}/24 dev {1}; ip link set {1} up; {2}\n"
                        "if [ -d '{3}' ]; then mount -t tmpfs none '{3}'; fi",
                        address(host), interface(host), kFirewall, program("").string()));
}

std::string NamespaceNetwork::address(int host) { return fmt::format("192.0.2.{}", 10 + host); }

std::string NamespaceNetwork::interface(int host) { return fmt::format("wire{}", host); }

std::string NamespaceNetwork::run(int host, const std::string& script) const {
  std::vector<std::string> command{"nsenter", fmt::format("--net=/proc/{}/fd/{}", ::getpid(), own_.get())};
  if (host != kController) {
    command = {"nsenter", "--net", "--mount", "--uts", "--target", std::to_string(processes_.at(host))};
  }
  command.insert(command.end(), {"/bin/sh", "-c", kPrologue + script});
  const CommandOutput output = run_program(command);
  if (!output.ending.value().succeeded) throw environment_error("'{}' failed: {}", script, output.errors);
  return output.out;
}

void NamespaceNetwork::add_rule(int host, const std::string& rule) const {
  run(host, fmt::format("nft 'add rule inet test in {} drop'", rule));
}

void NamespaceNetwork::cut(int one, int other) const {
  add_rule(one, "ip saddr " + address(other));
  add_rule(other, "ip saddr " + address(one));
}

void NamespaceNetwork::block_new_connections(int from, int to) const {
  add_rule(to, fmt::format("ip saddr {} tcp dport != 22 tcp flags & (syn | ack) == syn", address(from)));
}

void NamespaceNetwork::restore() const {
  for (int host = kController; host < std::ssize(processes_); ++host) run(host, "nft flush chain inet test in");
}

}  // namespace lockstep::test
