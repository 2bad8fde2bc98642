// Launches on hosts that are network namespaces, each with its own sshd and home, and no Lockstep.

#include <set>

#include "engine/base/strings.h"
#include "engine/os/files.h"
#include "tests/job/launch/cluster_test.h"
#include "tests/support/scoped.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kBoth = "node-a slots=1\nnode-b slots=1\n";

using Layouts = ClusterTest;

TEST_F(Layouts, TwoAndTwoOrSixAndFourGiveTheBitsOfOneRank) {
  start({.namespaces = true});
  expect_bits_of_one_rank(on("node-a slots=2\nnode-b slots=2"));
  expect_bits_of_one_rank(on("node-a slots=2\nnode-b slots=2") + words("--stages 1"));
  expect_bits_of_one_rank(on("node-a slots=6\nnode-b slots=4"));
}

TEST_F(Layouts, AnAliasBehindAJumpHostIsNeverAnAddress) {
  const SshHost far = start({.namespaces = true}).hosts()[1];
  cluster().prepend_config(
      fmt::format("Host far_gpu\n HostName {}\n Port {}\n ProxyJump node-a", far.address, far.port));
  if (cluster().network() != nullptr) cluster().network()->cut(NamespaceNetwork::kController, 1);
  expect_bits_of_one_rank(on("node-a\nfar_gpu"));
}

class Networks : public NamespaceClusterTest {
 protected:
  void add_interface(int host, const std::string& name, const std::string& address) const {
    network().run(host, fmt::format("ip link add {0} type bridge; ip address add {1}/24 dev {0}; ip link set {0} up",
                                    name, address));
  }
};

TEST_F(Networks, RealInterfacesAreChosenAndShownAndLoopbackIsNeverAdvertised) {
  for (const int host : {0, 1}) add_interface(host, "docker0", "172.17.0.1");
  // One host is reached as its own name resolves on Debian, and nothing says how the other was reached.
  cluster().prepend_config(fmt::format("Host itself\n HostName 127.0.1.1\n HostKeyAlias {}\n ProxyJump node-a",
                                       NamespaceNetwork::address(0)));
  EXPECT_THAT(expect_bits_of_one_rank(on("itself\nnode-b wrapper='env -u SSH_CONNECTION'")),
              AllOf(HasSubstr("itself: Ranks listen on wire0 (192.0.2.10)."),
                    HasSubstr("node-b: Ranks listen on wire1 (192.0.2.11).")));
}

TEST_F(Networks, RanksListenOnlyOnTheInterfaceThatIsAskedFor) {
  for (const int host : {0, 1}) {
    network().run(host, fmt::format("ip address add 198.51.100.{0}/24 dev {1} label {1}:fast", host + 1,
                                    NamespaceNetwork::interface(host)));
  }
  send(LaunchJob{job("node-a interface=wire0:fast\nnode-b interface=198.51.100.2")});
  events().await<JobReady>();
  const std::string others = network().run(0, "ss -Htan '( not sport = :22 )' | grep -v TIME-WAIT");
  for (const std::string_view socket : split_at(trim_blanks(others), '\n'))
    EXPECT_THAT(std::string(socket), HasSubstr(" 198.51.100.1:"));
  stop();
  expect_refusal(
      generate() + on("node-a interface=ib0\nnode-b"), 2,
      "node-a has no interface ib0 that is up and has an address. Set interface= to one of wire0 (192.0.2.10)");
}

TEST_F(Networks, AFirewallInOneDirectionIsNamed) {
  network().block_new_connections(1, 0);
  const Outcome outcome = run(generate() + on(kBoth));
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.errors, AllOf(HasSubstr("node-b cannot reach node-a at 192.0.2.10: no answer within 4 s."),
                                    Not(HasSubstr("node-a cannot"))));
  EXPECT_THAT(run(words("doctor --device cpu") + on(kBoth)).out,
              AllOf(HasSubstr("node-b cannot reach node-a"), HasSubstr("node-a reaches node-b: "),
                    HasSubstr(" ms there and back, "), HasSubstr("iB/s.")));
}

TEST_F(Networks, LittleSharedMemoryIsAWarningWithItsRemedy) {
  network().run(1, "mount -t tmpfs -o size=64m none /dev/shm");
  EXPECT_THAT(expect_bits_of_one_rank(on(kBoth)),
              AllOf(HasSubstr("node-b: warning: /dev/shm has 64.0 MiB free"), HasSubstr("--shm-size")));
}

TEST_F(Networks, AFolderThatAHostLacksIsSentIfItsDiskHasRoom) {
  const fs::path models = cluster().hosts()[1].home / ".cache/lockstep-models";
  network().run(1, fmt::format("mount -t tmpfs none '{0}'; mkdir -p '{1}'; mount -t tmpfs -o size=64k none '{1}'",
                               fixture("").string(), models.string()));
  expect_refusal(generate() + on(kBoth), 1, "On node-b: The copy needs ");
  network().run(1, fmt::format("umount '{}'", models.string()));
  EXPECT_THAT(expect_bits_of_one_rank(on(kBoth)),
              AllOf(HasSubstr("node-b: receiving "), Not(HasSubstr("node-a: receiving"))));
}

TEST_F(Networks, AGgufSetThatAHostLacksIsSentButForAPlanOnlyItsHeaders) {
  const ScopedVariable cache("XDG_CACHE_HOME", folder().path() / "cache");
  const auto extensions_sent = [&] {
    std::multiset<std::string> found;
    for (const auto& entry : fs::recursive_directory_iterator(cluster().hosts()[1].home / ".cache/lockstep-models")) {
      if (entry.path().has_extension()) found.insert(entry.path().extension());
    }
    return found;
  };
  network().run(1, fmt::format("mount -t tmpfs none '{}'", fixture("").string()));
  const Arguments model{"--model", fixture("gguf/qwen2-00001-of-00003.gguf")};
  run_json(words("plan --device cpu") + model + on(kBoth));
  EXPECT_THAT(extensions_sent(), testing::ElementsAre(".gguf-header", ".gguf-header", ".gguf-header"));

  const Outcome split = run(generate() + model + words("--seed 1") + on(kBoth));
  ASSERT_EQ(split.code, 0) << split.errors;
  EXPECT_EQ(split.out, run(generate() + model + words("--seed 1")).out);
  EXPECT_EQ(extensions_sent().count(".gguf"), 3);
}

TEST_F(Networks, AProbeNamesTheLinkBehindATransportVerdict) {
  send(LaunchJob{job(kBoth)});
  events().await<JobReady>();
  network().cut(0, 1);
  send(Request{1, "The ferry"});
  events().await<JobStatus>([](const JobStatus& change) {
    if (!change.verdict || change.verdict->kind != VerdictKind::Transport) return false;
    return testing::PrintToString(std::pair(change.verdict->message, change.verdict->evidence))
               .find("node-a cannot reach node-b") != std::string::npos;
  });
}

}  // namespace
}  // namespace lockstep::test
