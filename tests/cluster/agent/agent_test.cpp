#include "engine/cluster/agent/agent.h"

#include <csignal>
#include <deque>
#include <future>

#include <sched.h>

#include "engine/cluster/agent/connection.h"
#include "engine/cluster/protocol/codec.h"
#include "engine/os/process.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/processes.h"
#include "tests/support/scoped.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using test::FailsWith;
using testing::ElementsAre;
using testing::HasSubstr;

class FixedMonitor : public DeviceMonitor {
 public:
  FixedMonitor(DeviceKind kind, int count) : devices_(count, {.kind = kind}) {}
  std::vector<DeviceInfo> devices() override { return devices_; }
  std::optional<DeviceUsage> usage(const DeviceInfo& /*device*/, int process_id) override {
    return DeviceUsage{.process_bytes = process_id};
  }

 private:
  std::vector<DeviceInfo> devices_;
};

DeviceMonitors monitors(int gpus) {
  return {std::make_shared<FixedMonitor>(DeviceKind::Cpu, 1), std::make_shared<FixedMonitor>(DeviceKind::Cuda, gpus)};
}

TEST(ChooseDevices, PrefersGpusUnlessTheCpuIsAskedFor) {
  const test::TempFolder no_cards;
  EXPECT_EQ(choose_devices(monitors(2), std::nullopt, no_cards.path()).at(1).kind, DeviceKind::Cuda);
  EXPECT_EQ(choose_devices(monitors(2), DeviceKind::Cpu, no_cards.path()).at(0).kind, DeviceKind::Cpu);
  EXPECT_EQ(choose_devices(monitors(0), std::nullopt, no_cards.path()).at(0).kind, DeviceKind::Cpu);
  EXPECT_THAT([&] { choose_devices(monitors(0), DeviceKind::Cuda, no_cards.path()); },
              FailsWith(ErrorKind::Environment, "No NVIDIA GPU"));
}

TEST(ChooseDevices, DoesNotFallBackWhereAGpuLacksItsDriver) {
  const test::TempFolder cards;
  cards.write("0000:01:00.0/vendor", "0x10de\n");
  cards.write("0000:01:00.0/class", "0x030200\n");
  EXPECT_THAT([&] { choose_devices(monitors(0), std::nullopt, cards.path()); },
              FailsWith(ErrorKind::Environment, "driver is missing"));
  EXPECT_EQ(choose_devices(monitors(0), DeviceKind::Cpu, cards.path()).size(), 1);

  // With its driver, a GPU that is not offered has been hidden on purpose.
  std::filesystem::create_symlink("../../drivers/nvidia", cards.path() / "0000:01:00.0/driver");
  EXPECT_EQ(choose_devices(monitors(0), std::nullopt, cards.path()).at(0).kind, DeviceKind::Cpu);
}

/// The test is the controller, and shell scripts stand in for ranks.
class AgentTest : public testing::Test {
 protected:
  /// Only the limit that a test shortens can end its job.
  void start(std::chrono::milliseconds silence = 1h, std::chrono::milliseconds rank_exit = 1h) {
    agent_ = std::async(std::launch::async, run_agent, std::move(ends_.far), UniqueFd(), monitors(0),
                        AgentLimits{silence, rank_exit, rank_exit, 1h});
  }

  void start_rank(const std::string& script, bool crowded = false) {
    std::filesystem::permissions(folder_.write("node", "#!/bin/sh\n" + script + "\n"),
                                 std::filesystem::perms::owner_all);
    send(StartRanks{{{.plan = {.stages = {{{0, 1}, {0, 1}}}, .ranks = {{}}}}}, crowded});
  }

  void send(const ToAgent& message) { link_->send(encode(message)); }

  template <typename T>
  T await(const std::function<bool(const T&)>& accepts = [](const T&) { return true; }) {
    std::optional<T> found;
    test::eventually([&] {
      for (const std::string& frame : link_->exchange()) inbox_.push_back(decode<FromAgent>(frame));
      for (; !found && !inbox_.empty(); inbox_.pop_front()) {
        if (const auto* message = std::get_if<T>(&inbox_.front()); message && accepts(*message)) found = *message;
      }
      return found.has_value();
    });
    return found.value();
  }

  RankStatus await_status(const std::function<bool(const RankStatus&)>& accepts) {
    return await<RankStatuses>([&](const RankStatuses& all) { return accepts(all.ranks.at(0)); }).ranks.at(0);
  }

  ProcessExit await_exit() {
    return await_status([](const RankStatus& status) { return status.exit.has_value(); }).exit.value();
  }

  void hang_up() {
    link_.reset();
    if (agent_.valid()) agent_.get();
  }

  void TearDown() override { hang_up(); }

  const std::filesystem::path& folder() const { return folder_.path(); }

 private:
  test::TempFolder folder_;
  test::ScopedVariable program_{"LOCKSTEP_NODE_PROGRAM", folder_.path() / "node"};
  std::future<void> agent_;
  StreamEnds ends_ = make_socket_pair();
  std::unique_ptr<Connection> link_ = std::make_unique<Connection>(std::move(ends_.near));
  std::deque<FromAgent> inbox_;
};

TEST_F(AgentTest, ReportsAnExitWithTheLastLinesOfBothStreams) {
  start();
  start_rank("echo \"$@\"; printf 'no newline' >/dev/stderr; exit 7");
  const ProcessExit exit = await_exit();
  EXPECT_EQ(exit.code, 7);
  EXPECT_THAT(exit.log_tail, ElementsAre("rank 0", "no newline"));
}

TEST_F(AgentTest, TellsTheFailureOfARankThatHangsOnItsWayOut) {
  start();
  const std::string last_words = stream_header() + encode<FromRank>(Failure{ErrorKind::BadInput, "why"});
  start_rank("printf '" + last_words + "' >&3; exec sleep 1000");
  EXPECT_EQ(await_exit().failure.value().message, "why");
}

TEST_F(AgentTest, GivesRanksTheControllersSettingsUnchanged) {
  const test::ScopedVariable restored("NCCL_EXAMPLE", "");
  start();
  send(InspectHost{DeviceKind::Cpu, {{"NCCL_EXAMPLE", "8(x3) it's $HOME\n{\"a\": 1}"}}});
  EXPECT_EQ(await<HostInspected>().inventory.version, LOCKSTEP_VERSION);
  start_rank("printenv NCCL_EXAMPLE");
  EXPECT_THAT(await_exit().log_tail, ElementsAre("8(x3) it's $HOME", "{\"a\": 1}"));
}

TEST_F(AgentTest, KeepsTheHubsTokenFromRanksAndTheHostsSecretsFromTheLog) {
  const test::ScopedVariable token("HF_TOKEN", "of the login");
  const test::ScopedVariable password("DB_PASSWORD", "only on this host");
  start();
  start_rank("echo \"${HF_TOKEN-no token}\"; echo \"it is $DB_PASSWORD\"");
  EXPECT_EQ(await<RankLogged>().line, "no token");
  EXPECT_EQ(await<RankLogged>().line, "it is [secret]");
  EXPECT_THAT(await_exit().log_tail, ElementsAre("no token", "it is [secret]"));
}

TEST_F(AgentTest, ARankIsNotReadyIfItsModelChangedWhileItLoaded) {
  std::filesystem::copy(test::fixture("llama"), folder() / "model");
  start();
  send(FindModel{folder() / "model"});
  await<ModelFound>();
  const std::string ready = stream_header() + encode<FromRank>(RankJoined{});
  start_rank(
      fmt::format("touch '{}/model/model.safetensors'; printf '{}' >&3; exec sleep 1000", folder().string(), ready));
  EXPECT_THAT(await<Failure>().message, HasSubstr("changed while it was being loaded"));
}

TEST_F(AgentTest, PassesOnTheReportsOfAStepAsOneMessage) {
  start();
  const RankReported step{{TokenGenerated{1, 0, "a"}, TokenGenerated{2, 0, "b"}, SequenceFinished{2}}};
  start_rank(fmt::format("printf '{}{}' >&3; exec sleep 1000", stream_header(), encode<FromRank>(step)));
  EXPECT_EQ(encode<FromAgent>(await<RankReported>()), encode<FromAgent>(step));
}

TEST_F(AgentTest, PutsTheWrapperAndTheLoaderBeforeARank) {
  const test::ScopedVariable wrapper("LOCKSTEP_RANK_WRAPPER", "echo  --tool memcheck");
  const test::ScopedVariable loader("LOCKSTEP_NODE_LOADER", "ld.so");
  const test::ScopedVariable libraries("LOCKSTEP_NODE_LIBRARY_PATH", "libs");
  const test::ScopedVariable more("LD_LIBRARY_PATH", "more");
  start();
  start_rank("");
  EXPECT_THAT(await_exit().log_tail, ElementsAre("--tool memcheck ld.so --library-path libs:more " +
                                                 (folder() / "node").string() + " rank 0"));
}

TEST_F(AgentTest, NamesAWrapperThatCannotStart) {
  const test::ScopedVariable wrapper("LOCKSTEP_RANK_WRAPPER", "no-such-wrapper");
  start();
  start_rank("");
  EXPECT_THAT(await<Failure>().message, HasSubstr("Cannot start no-such-wrapper"));
}

TEST_F(AgentTest, SchedulesCrowdedRanksAsBatchWork) {
  start();
  start_rank("exec sleep 1000", /*crowded=*/true);
  const RankStatus status = await_status([](const RankStatus& each) { return each.memory.has_value(); });
  EXPECT_EQ(status.memory.value().process_bytes, status.process_id);
  EXPECT_EQ(::sched_getscheduler(status.process_id), SCHED_BATCH);
}

TEST_F(AgentTest, SeesAFrozenRankAndDoesNotWaitForIt) {
  start();
  start_rank("kill -STOP $$");
  await_status([](const RankStatus& status) { return status.process == ProcessState::Stopped; });
  send(StopRanks{.patient = true});
  EXPECT_EQ(await_exit().signal, SIGKILL);
  EXPECT_EQ(await<RanksEnded>().count, 1);
}

TEST_F(AgentTest, LetsARankEndByItselfWhenPatient) {
  start();
  start_rank("grep -q JobOver <&3; sleep 0.3; echo summary");
  send(StopRanks{.patient = true});
  const ProcessExit exit = await_exit();
  EXPECT_EQ(exit.code, 0);
  EXPECT_THAT(exit.log_tail, ElementsAre("summary"));
}

TEST_F(AgentTest, KillsARankThatOutlastsItsPatience) {
  start(1h, 100ms);
  start_rank("exec sleep 1000");
  send(StopRanks{.patient = true});
  EXPECT_EQ(await_exit().signal, SIGKILL);
}

TEST_F(AgentTest, ASecondStopWithdrawsPatience) {
  start();
  start_rank("exec sleep 1000");
  send(StopRanks{.patient = true});
  send(StopRanks{.patient = false});
  EXPECT_EQ(await_exit().signal, SIGKILL);
}

TEST_F(AgentTest, StopsTheJobWhenTheControllerFallsSilent) {
  start_rank("exec sleep 1000");
  start(/*silence=*/300ms);
  EXPECT_GE(await<AgentQuit>().silence_seconds, 0.3) << "It says why, before the rank's end is told.";
  EXPECT_EQ(await_exit().signal, SIGKILL);
  EXPECT_EQ(await<RanksEnded>().count, 1);
}

TEST_F(AgentTest, AClosedChannelEndsARankAndWhatItStarted) {
  start();
  start_rank("sleep 1000 & echo $!; wait");
  const int grandchild = std::stoi(await<RankLogged>().line);
  hang_up();
  // An orphan may stay a zombie, which has no program any more.
  EXPECT_TRUE(test::eventually([&] {
    std::error_code gone;
    return !std::filesystem::exists(fmt::format("/proc/{}/exe", grandchild), gone);
  }));
}

}  // namespace
}  // namespace lockstep
