// Which ways NCCL is left to take between ranks, on hosts with stand-ins for it and for RDMA adapters.

#include "engine/job/launch/nccl_network.h"

#include "engine/os/nccl_settings.h"
#include "tests/job/launch/gpu_hosts.h"
#include "tests/support/namespaces.h"
#include "tests/support/scoped.h"

namespace lockstep::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::Not;

class NcclNetwork : public GpuHosts {
 protected:
  /// Runs a job, and returns what its last rank says that NCCL is given.
  std::vector<std::string> given_to_nccl(const std::string& hostfile) {
    const auto earlier = std::ssize(events.seen<LogLine>());
    launch(hostfile);
    plan = events.await<JobPlanned>().plan;
    expect_answer_and_stop();
    const std::vector<LogLine> lines = events.seen<LogLine>();
    std::vector<std::string> said;
    for (const LogLine& line : std::span(lines).subspan(earlier)) {
      if (line.rank != plan.ranks.back().rank) continue;
      if (line.text.starts_with("back end ")) said.clear();  // Those before were a trial's.
      said.push_back(line.text);
    }
    return said;
  }

  std::string two_hosts(const std::string& settings = "") const {
    return host("a", "slots=1 " + settings) + host("b", "slots=1 " + settings);
  }

  JobPlan plan;
};

TEST_F(NcclNetwork, ByDefaultItStaysWithinAHost) {
  options.plan.stages.reset();
  EXPECT_THAT(given_to_nccl(host("a", "slots=2") + host("b", "slots=2")),
              IsSupersetOf({"NCCL_SOCKET_IFNAME==lo", "NCCL_IB_DISABLE=1", "NCCL_RAS_ENABLE=0"}));
  EXPECT_FALSE(plan.has_stage_across_hosts());

  for (const char* name : {"a", "b"}) std::filesystem::remove(folder.path() / name / "libnccl.so.2");
  EXPECT_THAT(gpus_used(two_hosts()), ElementsAre(0, 0)) << "A GPU on each host needs none.";
}

TEST_F(NcclNetwork, AStageAcrossHostsIsEncryptedOrElseSaidToBeInTheClear) {
  const auto is_encrypted = [&](const std::string& settings = "") {
    const std::vector<std::string> given = given_to_nccl(two_hosts(settings));
    const bool is_in_clear = plan.links.at(0).is_in_clear;
    EXPECT_THAT(given, Contains(is_in_clear ? "NCCL's key: none" : "NCCL's key: given"));
    EXPECT_THAT(given, Contains("NCCL_NET=Socket").Times(is_in_clear ? 0 : 1));
    return !is_in_clear;
  };
  const std::string nccl = stand_in_library(23203, 13);
  folder.write("a/libnccl.so.2", with_tls(nccl));
  folder.write("b/libnccl.so.2", nccl);
  EXPECT_FALSE(is_encrypted());
  folder.write("b/libnccl.so.2", with_tls(nccl));
  EXPECT_TRUE(is_encrypted());
  EXPECT_FALSE(is_encrypted("env=NCCL_NET=IB"));
}

TEST_F(NcclNetwork, RanksTakeTheirHostsVerbsLibrary) {
  install("driver/libibverbs.so.1", 5701);
  for (const char* loader : {"", "LOCKSTEP_OWN_LOADER=1 "}) {
    const std::string hostfile = two_hosts("env=STAND_IN_LOAD_VERBS=1");
    EXPECT_THAT(given_to_nccl(replace_all(hostfile, "\"env ", fmt::format("\"env {}", loader))),
                Contains("verbs: 5701"));
  }
}

TEST_F(NcclNetwork, TheSitesFileWinsAndItsInterfaceIsChecked) {
  const auto with_file = [&](const std::string& text) {
    return two_hosts("env=NCCL_CONF_FILE=" + folder.write("nccl.conf", text).string());
  };
  EXPECT_THAT(given_to_nccl(with_file("# The site's\nNCCL_SOCKET_IFNAME=l,wire\nNCCL_DEBUG=VERSION\n")),
              IsSupersetOf({"NCCL_SOCKET_IFNAME=l,wire", "NCCL_DEBUG=VERSION"}));
  EXPECT_THAT(refusal(with_file("NCCL_SOCKET_IFNAME==wire\n")),
              HasSubstr("a has no interface that its NCCL_SOCKET_IFNAME names"));
}

class Rdma : public NcclNetwork {
 protected:
  void SetUp() override {
    NcclNetwork::SetUp();
    if (!NamespaceNetwork::allowed()) GTEST_SKIP() << "Namespaces are not allowed here.";
  }

  /// A host that sees one port in this state. `limiter` sets how much memory it may lock.
  std::string with_port(const std::string& name, const std::string& state, const std::string& settings = "",
                        const std::string& limiter = "env LD_PRELOAD=" STAND_INS "/libstand_in_unlimited.so") const {
    const std::string script =
        fmt::format("set -e; mount -t tmpfs none /sys/class; mkdir -p {0}; echo {1} >{0}/state; exec {2} \"$@\"",
                    "/sys/class/infiniband/mlx5_0/ports/1", state, limiter);
    return replace_all(host(name, "slots=1 " + settings), "\"env ",
                       fmt::format("\"unshare --mount sh {} env ", folder.write(name + ".sh", script).string()));
  }
};

TEST_F(Rdma, HostsThatDifferOrLockLittleMemoryDoWithoutAndSayWhy) {
  EXPECT_THAT(given_to_nccl(with_port("a", "4: ACTIVE") + with_port("b", "1: DOWN")), Contains("NCCL_IB_DISABLE=1"));
  EXPECT_THAT(details("rdma", CheckOutcome::Warning),
              ElementsAre("a has the RDMA port mlx5_0:1, but b has no active one, so the job uses TCP."));
  EXPECT_THAT(given_to_nccl(with_port("a", "4: ACTIVE", "", "prlimit --memlock=65536") + with_port("b", "4: ACTIVE")),
              Contains("NCCL_IB_DISABLE=1"));
  EXPECT_EQ(details("rdma", CheckOutcome::Warning).back(),
            "a has the RDMA port mlx5_0:1, but a may lock only 64.0 KiB of memory, so the job uses TCP.");
}

TEST_F(Rdma, IsTriedBeforeLoadingAndDoneWithoutIfItFails) {
  const std::string settings = "env=STAND_IN_BAD_RDMA=1";
  EXPECT_THAT(given_to_nccl(with_port("a", "4: ACTIVE", settings) + with_port("b", "4: ACTIVE", settings)),
              Contains("NCCL_IB_DISABLE=1"));
  EXPECT_THAT(details("gather", CheckOutcome::Warning),
              ElementsAre(AllOf(HasSubstr("the job does without RDMA"), HasSubstr("wrong data from rank 0"))));
  EXPECT_THAT(given_to_nccl(with_port("a", "4: ACTIVE") + with_port("b", "4: ACTIVE")),
              Not(Contains("NCCL_IB_DISABLE=1")));
}

TEST(RdmaCheck, PassesWhereAllHostsOrNoneWouldUseIt) {
  const HostFacts with{.rdma_ports = {"mlx5_0:1"}};
  const HostFacts without;
  HostFacts turned_off = with;
  turned_off.nccl_settings = {kRdma.turned_off()};
  const auto check = [](const HostFacts& one, const HostFacts& other) {
    return check_rdma(std::vector<RdmaHost>{{"a", &one}, {"b", &other}}).value_or(HostCheck{}).detail;
  };
  EXPECT_THAT(check(with, with), IsEmpty());
  EXPECT_THAT(check(without, turned_off), IsEmpty());
  EXPECT_THAT(check(without, with), HasSubstr("but a has no active one"));
  EXPECT_THAT(check(with, turned_off), HasSubstr("but b has RDMA turned off"));
}

TEST(NcclAddress, IsTheFirstThatTheSitesListAndFamilyAllow) {
  HostInspected host;
  host.inventory.addresses = {"10.0.0.1", "10.0.0.9", "fd00::1", "10.1.0.1", "10.2.0.1"};
  host.facts.interfaces = {"eth0", "eth0", "eth0", "eth10", "eth1"};
  EXPECT_EQ(address_by_site(host), std::nullopt);
  EXPECT_EQ(address_on_same_interface(host, "10.0.0.9"), "10.0.0.1");
  for (const auto& [list, address] : std::map<std::string, std::string>{{"eth", "10.0.0.1"},
                                                                        {"ib,eth1", "10.1.0.1"},
                                                                        {"=eth1", "10.2.0.1"},
                                                                        {"^eth0", "10.1.0.1"},
                                                                        {"^=eth0,eth10", "10.2.0.1"},
                                                                        {"ib", ""}}) {
    host.facts.nccl_settings = {{"NCCL_SOCKET_IFNAME", list}};
    EXPECT_EQ(address_by_site(host), address) << list;
  }
  host.facts.nccl_settings = {{"NCCL_SOCKET_IFNAME", "eth"}, {"NCCL_SOCKET_FAMILY", "AF_INET6"}};
  EXPECT_EQ(address_by_site(host), "fd00::1");
}

TEST(NcclSettings, ComeFromVariablesThenTheUsersFileAndThenTheSites) {
  const TempFolder folder;
  const ScopedVariable home("HOME", folder.path());
  const ScopedVariable first("NCCL_FIRST", "variable");
  folder.write(".nccl.conf", "NCCL_FIRST=user\nNCCL_SECOND=user\n");
  std::map<std::string, std::string> values;
  for (const Setting& setting : read_nccl_settings(folder.write("site", "NCCL_SECOND=site\nNCCL_THIRD==site")))
    values[setting.name] = setting.value;
  EXPECT_EQ(values["NCCL_FIRST"], "variable");
  EXPECT_EQ(values["NCCL_SECOND"], "user");
  EXPECT_EQ(values["NCCL_THIRD"], "=site");
}

}  // namespace
}  // namespace lockstep::test
