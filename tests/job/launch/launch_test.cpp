#include "engine/job/launch/launch.h"

#include <array>

#include "engine/cluster/hostfile/forwarded_settings.h"
#include "engine/job/launch/addresses.h"
#include "engine/os/files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using test::FailsWith;
using testing::ElementsAre;

constexpr int64_t kCardBytes = int64_t{24} << 30;

std::vector<DeviceInfo> gpus(const std::vector<int>& numbers) {
  std::vector<DeviceInfo> devices(numbers.size());
  for (size_t slot = 0; slot < numbers.size(); ++slot) {
    devices[slot] = {DeviceKind::Cuda, numbers[slot], "card", std::to_string(numbers[slot]), kCardBytes, kCardBytes};
  }
  return devices;
}

std::vector<int> placed(const JobOptions& options, const Host& host, const std::vector<DeviceInfo>& devices) {
  std::vector<int> numbers;
  for (const Placement& placement : place_on_host(options, host, devices)) numbers.push_back(placement.device.index);
  return numbers;
}

TEST(Placement, TakesEveryGpuOrSharesThemRoundRobin) {
  EXPECT_THAT(placed({}, {"a"}, gpus({0, 1})), ElementsAre(0, 1));
  EXPECT_THAT(placed({.ranks = 1}, {"a"}, gpus({0, 1})), ElementsAre(0));
  EXPECT_THAT(placed({.ranks = 5}, {"a"}, gpus({0, 1})), ElementsAre(0, 1, 0, 1, 0));
}

TEST(Placement, CountsSlotsAmongTheVisibleGpusAndRefusesMore) {
  const JobOptions options{.hostfile = "hosts"};
  EXPECT_THAT(placed(options, {.name = "a", .slots = {{0, 1}}}, gpus({2, 5})), ElementsAre(2, 5));
  EXPECT_THAT([&] { placed(options, {.name = "a", .slots = {{0, 1, 2}}}, gpus({2, 5})); },
              FailsWith(ErrorKind::BadInput, "a offers 2 GPUs, so it has no slot 2"));
}

TEST(Placement, MakesACpuRankOfEachSlot) {
  const std::vector<DeviceInfo> cpu(1);
  EXPECT_EQ(placed({.hostfile = "hosts", .default_cpu_ranks = 2}, {"a"}, cpu).size(), 1);
  EXPECT_EQ(placed({.hostfile = "hosts"}, {.name = "a", .slots = {{0, 1, 2}}}, cpu).size(), 3);
  EXPECT_EQ(placed({.default_cpu_ranks = 2}, {"a"}, cpu).size(), 2);
  EXPECT_EQ(placed({.ranks = 4, .default_cpu_ranks = 2}, {"a"}, cpu).size(), 4);
}

TEST(Placement, OnlyAPlainLocalhostNeedsNoSsh) {
  EXPECT_TRUE(is_this_computer({"localhost"}));
  EXPECT_FALSE(is_this_computer({.name = "localhost", .user = "ada"}));
  EXPECT_FALSE(is_this_computer({.name = "localhost", .port = 2201}));
}

TEST(Addresses, HostsThatShareALoopbackUseIt) {
  const std::vector<HostNetwork> hosts{{"a", "one", "192.0.2.1", {"192.0.2.1"}}, {"b", "one", "::1", {"192.0.2.1"}}};
  EXPECT_THAT(choose_addresses(hosts), ElementsAre("127.0.0.1", "127.0.0.1"));
}

TEST(Addresses, LoopbackIsNeverAdvertisedToAnotherMachine) {
  std::vector<HostNetwork> hosts{{"a", "one", "127.0.1.1", {"172.17.0.1", "198.51.100.7", "2001:db8::1", "192.0.2.1"}},
                                 {"b", "two", "192.0.2.2", {"172.17.0.1", "192.0.2.2"}}};
  EXPECT_THAT(choose_addresses(hosts), ElementsAre("192.0.2.1", "192.0.2.2"));
  hosts[1].reached_at = "127.0.0.1";  // Through a tunnel.
  EXPECT_THAT(choose_addresses(hosts), ElementsAre("192.0.2.1", "192.0.2.2"));
  hosts[0].addresses = {"172.17.0.1"};
  EXPECT_THAT([&] { choose_addresses(hosts); },
              FailsWith(ErrorKind::Environment, "a has no address that b could reach"));
}

TEST(Settings, OnlyThoseThatMeanTheSameElsewhereTravel) {
  const std::vector<Setting> environment{{"NCCL_DEBUG", "INFO"}, {"NCCL_HOSTID", "x"},         {"HF_TOKEN", "a=b"},
                                         {"HF_HOME", "/h"},      {"HF_HUB_CACHE", "/c"},       {"HF_TOKEN_PATH", "/t"},
                                         {"PATH", "/bin"},       {"CUDA_VISIBLE_DEVICES", "1"}};
  EXPECT_THAT(portable_settings(environment), ElementsAre(Setting{"NCCL_DEBUG", "INFO"}, Setting{"HF_TOKEN", "a=b"}));
}

HostInspected cpu_host(const std::string& machine, int cores) {
  return {{LOCKSTEP_VERSION, machine, machine, cores, {}, {{.total_bytes = kCardBytes, .free_bytes = kCardBytes}}}};
}

ModelFound model(const std::string& name) {
  return {"/models/" + name, {read_file(test::fixture(name + "/config.json")), DType::Float32}};
}

Launch two_hosts() {
  const test::TempFolder folder;
  Launch launch({{.model = "m", .hostfile = folder.write("hosts", "a slots=2\nb slots=1\n")}});
  launch.connected(0, "192.0.2.1");
  launch.connected(1, "192.0.2.2");
  return launch;
}

void prepare(Launch& launch, size_t host, const HostInspected& inspection, const std::string& name) {
  launch.inspected(host, inspection);
  launch.place_ranks(host);
  launch.findings(host).model = model(name);
}

std::vector<StartRanks> assign(const HostInspected& first, const HostInspected& second) {
  Launch launch = two_hosts();
  prepare(launch, 1, second, "llama");
  prepare(launch, 0, first, "llama");
  launch.choose_addresses();
  return launch.assign_ranks(launch.plan());
}

TEST(Launch, NumbersRanksInHostfileOrderAndSharesCores) {
  const std::vector<StartRanks> orders = assign(cpu_host("one", 8), cpu_host("two", 6));
  EXPECT_EQ(orders[0].ranks.at(1).rank, 1);
  EXPECT_EQ(orders[0].ranks.at(1).threads, 4);
  EXPECT_EQ(orders[1].ranks.at(0).rank, 2);
  EXPECT_EQ(orders[1].ranks.at(0).threads, 6);
  EXPECT_EQ(orders[1].ranks.at(0).access.address, "192.0.2.2");
  EXPECT_FALSE(orders[0].crowded);
  EXPECT_TRUE(assign(cpu_host("one", 2), cpu_host("two", 6))[0].crowded) << "two ranks on two cores";
}

TEST(Launch, MakesOneKeyForAllItsRanksAndAnotherNextTime) {
  const std::vector<StartRanks> orders = assign(cpu_host("one", 8), cpu_host("two", 6));
  const std::string key = orders[0].ranks.at(0).access.key;
  EXPECT_EQ(key.size(), 32);
  EXPECT_EQ(orders[1].ranks.at(0).access.key, key);
  EXPECT_NE(assign(cpu_host("one", 8), cpu_host("two", 6))[0].ranks.at(0).access.key, key);
}

TEST(Launch, CountsTwoHostsOnOneMachineTogether) {
  const std::vector<StartRanks> orders = assign(cpu_host("one", 2), cpu_host("one", 2));
  EXPECT_EQ(orders[1].ranks.at(0).threads, 1);
  EXPECT_TRUE(orders[1].crowded);
}

TEST(Launch, RefusesAnotherVersionOrAnotherModel) {
  Launch launch = two_hosts();
  EXPECT_THAT([&] { launch.inspected(1, {{.version = "0.0.1"}}); },
              FailsWith(ErrorKind::Environment, "b runs Lockstep 0.0.1"));
  prepare(launch, 0, cpu_host("one", 2), "llama");
  prepare(launch, 1, cpu_host("two", 2), "gpt2");
  EXPECT_THAT([&] { launch.plan(); }, FailsWith(ErrorKind::BadInput, "/models/gpt2 on b differs"));
}

}  // namespace
}  // namespace lockstep
