// Which cards, back ends and libraries a launch takes.

#include "tests/job/launch/gpu_hosts.h"

#include <dlfcn.h>

#include "engine/cluster/agent/survey/gpu_libraries.h"
#include "engine/os/files.h"
#include "tests/support/scoped.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::Pair;

TEST_F(GpuHosts, SlotsCountAmongTheVisibleGpusWhichAreShownByUuid) {
  launch(host("a", "slots=2 env=CUDA_VISIBLE_DEVICES=2,5"));
  const Inventory inventory = events.await<HostSurveyed>().inventory;
  EXPECT_THAT(inventory.software,
              AllOf(Contains("NCCL 2.28.9, for CUDA 13"), Contains(HasSubstr("NVIDIA driver 470.57"))));
  EXPECT_GT(inventory.devices.at(0).host_free_bytes, 0);
  const JobPlan plan = events.await<JobPlanned>().plan;
  EXPECT_EQ(plan.ranks.at(0).device.index, 2);
  EXPECT_EQ(plan.ranks.at(1).device.uuid, "GPU-0-5");
  EXPECT_THAT(details("gpu", CheckOutcome::Passed), ElementsAre(HasSubstr("GPU-0-2"), HasSubstr("GPU-0-5")));
  const auto usage = events.await<Telemetry>([](const Telemetry& all) { return all.ranks.at(0).memory.has_value(); })
                         .ranks[0]
                         .memory.value();
  EXPECT_EQ(usage.busy_percent, 37);
  EXPECT_EQ(usage.condition, "91 °C, throttled by heat");
  expect_answer_and_stop();
  EXPECT_THAT(refusal(host("a", "slots=3 env=CUDA_VISIBLE_DEVICES=2,5")), HasSubstr("a offers 2 GPUs"));
}

TEST_F(GpuHosts, HiddenGpusDoNotCountForTheLinkAmongTheVisibleOnes) {
  const auto link_among = [&](const std::string& visible) {
    launch(host("a", "slots=2 env=CUDA_VISIBLE_DEVICES=" + visible), LaunchGoal::Plan);
    const LinkKind link = events.await<JobPlanned>().plan.links.at(0).kind;
    events.await<JobEnded>();
    return link;
  };
  EXPECT_EQ(link_among("2,3"), LinkKind::NvLink);
  EXPECT_EQ(link_among("1,2"), LinkKind::Pcie);
}

TEST_F(GpuHosts, AnOldDriverOrCardIsNamedWithWhatIsNeeded) {
  EXPECT_EQ(
      refusal(host("a", "slots=1 env=STAND_IN_CUDA=12040")),
      "On a: NVIDIA's driver 470.57 runs CUDA 12.4, and this build needs CUDA 13.0. Install a driver for CUDA 13.0 "
      "(580 or later), or add a back end for CUDA 12: run 'packaging/add-cuda.sh 12' in Lockstep's source folder.");
  install_backend(12090);
  EXPECT_EQ(
      refusal(host("a", "slots=1 env=STAND_IN_CUDA=11040")),
      "On a: NVIDIA's driver 470.57 runs CUDA 11.4, and this build needs CUDA 12.0. Install a driver for CUDA 12.0 "
      "(525 or later).");
  EXPECT_THAT(refusal(host("a", "slots=1 env=STAND_IN_CUDA=12080 env=STAND_IN_GENERATION=13")),
              HasSubstr("runs CUDA 12.8, and this build needs CUDA 12.9"));
  for (const std::string blackwell : {"10", "12"}) {  // It has machine code, so the driver compiles nothing.
    EXPECT_EQ(backends_used(host("a", "slots=1 env=STAND_IN_CUDA=12080 env=STAND_IN_GENERATION=" + blackwell)).at(0),
              12090);
  }
  EXPECT_THAT(refusal(host("a", "slots=2 env=STAND_IN_OLD_CARD=1")),
              HasSubstr("GPU 1 (Card, GPU-0-1) has compute capability 7.5, and Lockstep needs 8.0"));
  launch(host("a", "slots=1 env=STAND_IN_OLD_CARD=1"));
  expect_answer_and_stop();
}

TEST_F(GpuHosts, AHostTakesTheNewestBackEndThatItsDriverAndLibrariesSuit) {
  install_backend(12090);
  EXPECT_THAT(backends_used(host("a", "slots=1")), ElementsAre(Pair(0, 13000)));
  EXPECT_THAT(backends_used(host("a", "slots=1 env=STAND_IN_CUDA=12020")), ElementsAre(Pair(0, 12090)));
  install("a/libnccl.so.2", 22809, 12);
  EXPECT_THAT(backends_used(host("a", "slots=2")), ElementsAre(Pair(0, 12090), Pair(1, 12090)));
  EXPECT_EQ(details("backend", CheckOutcome::Passed).back(),
            "Ranks use the back end that was built with CUDA 12.9, as libraries for CUDA 13 are missing.");
  fs::remove(folder.path() / "a/libcublasLt.so.13");
  EXPECT_EQ(backends_used(host("a", "slots=1")).at(0), 12090);
}

TEST_F(GpuHosts, HostsShareOneBackEndWhereTheyCanAndAreWarnedWhereNot) {
  install_backend(12090);
  install("b/libnccl.so.2", 22809, 12);
  const std::string hostfile = host("a", "slots=1") + host("b", "slots=1 env=STAND_IN_CUDA=12040");
  EXPECT_THAT(backends_used(hostfile), ElementsAre(Pair(0, 13000), Pair(1, 12090)));
  EXPECT_THAT(details("backend", CheckOutcome::Warning), Contains(HasSubstr("13.0, and those on b the one with 12.9")));

  install("a/cache/lockstep-libraries/NCCL-0/libnccl.so.2", 22809, 12);
  EXPECT_THAT(backends_used(hostfile), ElementsAre(Pair(0, 12090), Pair(1, 12090)));
  EXPECT_THAT(details("backend", CheckOutcome::Passed), Contains(HasSubstr("as b cannot use the one for CUDA 13.")));

  options.avoided = {{"b"}};
  pin = events.seen<JobPlanned>().back().pin;
  EXPECT_EQ(backends_used(hostfile).at(0), 12090) << "A restart without a host keeps the back end.";
}

TEST_F(GpuHosts, AVariableForcesABackEnd) {
  install_backend(12090);
  const ScopedVariable forced("LOCKSTEP_CUDA_BACKEND", "12");
  EXPECT_THAT(backends_used(host("a", "slots=1")), ElementsAre(Pair(0, 12090)));
  EXPECT_THAT(refusal(host("a", "slots=1 env=LOCKSTEP_CUDA_BACKEND=11")),
              HasSubstr("is '11', and this build has no such back end. Set it to 13 or 12"));
  EXPECT_THAT(refusal(host("a", "slots=1 env=LOCKSTEP_CUDA_BACKEND=13 env=STAND_IN_CUDA=12040")),
              AllOf(HasSubstr("that was asked for needs CUDA 13.0"), HasSubstr("leave LOCKSTEP_CUDA_BACKEND out")));
}

TEST_F(GpuHosts, ABuildWithoutABackEndNamesTheCommandInALaunchAPlanAndACheck) {
  fs::remove_all(folder.path() / "build/lib");
  const auto command = HasSubstr("Run packaging/add-cuda.sh");
  EXPECT_THAT(refusal(host("a", "slots=1")), AllOf(HasSubstr("has no CUDA back end"), command));
  for (const auto& [goal, outcome] :
       {std::pair(LaunchGoal::Plan, CheckOutcome::Warning), {LaunchGoal::Check, CheckOutcome::Failed}}) {
    launch(host("a", "slots=1"), goal);
    const auto check = events.await<HostCheck>([](const HostCheck& one) { return one.name == "driver"; });
    EXPECT_EQ(check.outcome, outcome);
    EXPECT_THAT(check.remedy, command);
    EXPECT_FALSE(events.await<JobEnded>().failure);
  }
}

TEST_F(GpuHosts, ADriverThatDoesNotAnswerIsNamed) {
  EXPECT_THAT(refusal(host("a", "slots=1 env=STAND_IN_INIT_STATUS=18")),
              HasSubstr("On a: NVIDIA's driver does not answer: Driver/library version mismatch."));
  options.device = DeviceKind::Cuda;
  EXPECT_THAT(refusal(host("a", "slots=1 env=STAND_IN_INIT_STATUS=9")), HasSubstr("use --device cpu"));
}

TEST_F(GpuHosts, AForbiddenCardIsPassedOverAndAMigInstanceNeverMeansTheCpu) {
  launch(host("a", "slots=1 env=STAND_IN_FORBIDDEN_CARD=0 env=CUDA_VISIBLE_DEVICES=1"), LaunchGoal::Plan);
  EXPECT_THAT(events.await<HostSurveyed>().inventory.devices, ElementsAre(Field(&DeviceInfo::index, 2)));
  events.await<JobEnded>();
  EXPECT_THAT(refusal(host("a", "slots=1 env=CUDA_VISIBLE_DEVICES=MIG-0a1b")), HasSubstr("names a MIG instance"));
  EXPECT_THAT(refusal(host("a", "slots=1 env=CUDA_VISIBLE_DEVICES=0,0")), HasSubstr("twice, which CUDA refuses"));
}

TEST_F(GpuHosts, OnlyALostOrMigCardIsLeftOutAndSlotsKeepTheirNumbers) {
  using testing::IsEmpty;
  const std::string faults = " env=STAND_IN_LOST_CARD=1 env=STAND_IN_MIG_CARD=2 env=STAND_IN_MUTE_CARD=4";
  EXPECT_THAT(gpus_used(host("a", "env=CUDA_VISIBLE_DEVICES=3" + faults)), ElementsAre(3));
  EXPECT_THAT(details("gpu", CheckOutcome::Warning), IsEmpty());
  EXPECT_THAT(events.seen<LogLine>(), Contains(Field(&LogLine::text, "visible: GPU-0-3")));

  EXPECT_THAT(gpus_used(host("a", "slots=4" + faults)), ElementsAre(0, 3));
  EXPECT_THAT(details("gpu", CheckOutcome::Warning),
              ElementsAre("GPU 1 does not answer (GPU is lost), so it is left out.",
                          "GPU 2 is in MIG mode, so it is left out.", HasSubstr("GPU 4 does not answer")));
  EXPECT_THAT(gpus_used(host("a", "env=CUDA_VISIBLE_DEVICES=GPU-0-1,GPU-0-5" + faults)), ElementsAre(5));
}

TEST_F(GpuHosts, AHostWhoseCardsAreAllFaultyNeverMeansTheCpu) {
  EXPECT_THAT(refusal(host("a", "env=CUDA_VISIBLE_DEVICES=1,2 env=STAND_IN_LOST_CARD=1 env=STAND_IN_MIG_CARD=2")),
              HasSubstr("No GPU can be used: GPU 1 does not answer (GPU is lost), and GPU 2 is in MIG mode."));
  EXPECT_THAT(refusal(host("a", "slots=1 env=STAND_IN_MIG_CARD=0")),
              HasSubstr("a has no usable GPU in its slots: GPU 0 is in MIG mode."));
}

TEST_F(GpuHosts, AVariableOfAVariableFileIsExpandedOnEachHost) {
  const ScopedVariable own("STAND_IN_CARD", "1");
  const ScopedVariable file("DS_ENV_FILE",
                            folder.write("variables", "ONE=\"$STAND_IN_CARD\"\nCUDA_VISIBLE_DEVICES=${ONE}"));
  const auto with_card = [&](const std::string& name, const std::string& card) {
    return replace_all(host(name, "slots=1"), "wrapper=\"env ", "wrapper=\"env STAND_IN_CARD=" + card + " ");
  };
  EXPECT_THAT(gpus_used(with_card("a", "4") + with_card("b", "2")), ElementsAre(4, 2));
}

TEST_F(GpuHosts, LibrariesThatAreTooOldForTheCardAreSkipped) {
  install_backend(12090);
  const std::string blackwell = host("a", "slots=2 env=LOCKSTEP_CUDA_BACKEND=12 env=STAND_IN_GENERATION=12");
  install("a/libnccl.so.2", 22602, 12, 8);
  EXPECT_THAT(refusal(blackwell),
              AllOf(HasSubstr("There is no usable libnccl.so.2"),
                    HasSubstr("is NCCL 2.26.2, and compute capability 12.5 needs 2.26.5 or later.")));
  install("a/libnccl.so.2", 22703, 12, 4);
  EXPECT_THAT(refusal(blackwell), HasSubstr("or later, built with CUDA 12.8 or later."));
  EXPECT_THAT(gpus_used(replace_all(blackwell, "GENERATION=12", "GENERATION=8")), ElementsAre(0, 1));

  const ScopedVariable here("LOCKSTEP_LIBRARY_PATH", folder.path() / "here");
  const ScopedVariable cache("XDG_CACHE_HOME", folder.path() / "here/cache");
  options.copy_libraries = true;
  install("here/libnccl.so.2", 22501, 12, 8);
  EXPECT_THAT(refusal(blackwell), AllOf(HasSubstr("no NCCL for CUDA 12 to copy"), HasSubstr("is NCCL 2.25.1")));

  options.copy_libraries = false;
  const fs::path sound = install("a/cache/lockstep-libraries/NCCL-0/libnccl.so.2", 22605, 12, 8);
  install("a/libcublasLt.so.12", 120405, 0);
  EXPECT_THAT(gpus_used(blackwell), ElementsAre(0, 1));
  EXPECT_THAT(details("libraries", CheckOutcome::Passed).back(), HasSubstr("NCCL 2.26.5 in " + sound.string()));
  EXPECT_THAT(details("libraries", CheckOutcome::Warning).back(),
              HasSubstr("is cuBLASLt 12.4.5, and compute capability"));
}

TEST_F(GpuHosts, NcclThatNeedsANewerLibstdcxxGetsItsOwnOrIsReportedWithTheCause) {
  const std::string hostfile = host("a", "slots=2 env=STAND_IN_LOAD_NCCL=1");
  folder.write("a/libnccl.so.2", with_newer_cxx_abi(stand_in_library(23203, 13, 0, "newer_vendor")));
  EXPECT_THAT(refusal(hostfile), AllOf(HasSubstr("a/libnccl.so.2 does not load"), HasSubstr("CXXABI_TM_9' not found")));

  Dl_info ours{};
  ASSERT_NE(::dladdr(::dlsym(RTLD_DEFAULT, "__cxa_tm_cleanup"), &ours), 0);
  folder.write("a/libstdc++.so.6", with_newer_cxx_abi(read_file(ours.dli_fname)));
  EXPECT_THAT(gpus_used(hostfile), ElementsAre(0, 1));

  install("a/libnccl.so.2", 23203, 12);
  EXPECT_THAT(refusal(hostfile), HasSubstr("a/libnccl.so.2 is for CUDA 12."));
  folder.write("a/libnccl.so.2", "no library");
  EXPECT_THAT(refusal(hostfile), HasSubstr("file too short"));
}

TEST_F(GpuHosts, AGpuThatAnotherProcessFillsIsRefusedWithThatProcess) {
  EXPECT_THAT(refusal(host("a", fmt::format("slots=1 env=STAND_IN_FREE_MIB=3 env=STAND_IN_USER={}", ::getpid()))),
              HasSubstr(fmt::format(
                  "On a: GPU 0 (Card, GPU-0-0) has 3.0 MiB of 24.0 GiB free. It is in use by process {}", ::getpid())));
}

TEST_F(GpuHosts, WrongPeerCopiesAreFoundBeforeLoadingAndDoneWithout) {
  launch(host("a", "slots=2 env=STAND_IN_BAD_PEER_COPIES=1"));
  EXPECT_EQ(events.await<JobPlanned>().plan.ranks.at(0).device.peer_link, LinkKind::HostMemory);
  EXPECT_THAT(details("gather", CheckOutcome::Warning),
              ElementsAre(HasSubstr("Rank 1 (a, GPU 1) failed: It received wrong data from rank 0.")));
  expect_answer_and_stop();
}

TEST_F(GpuHosts, DifferentNcclVersionsAreShownAndOneIsCopiedToAll) {
  install("b/libnccl.so.2", 22105);
  fs::remove(folder.path() / "b/libcublasLt.so.13");
  const std::string hostfile = host("a", "slots=1") + host("b", "slots=1");
  EXPECT_THAT(refusal(hostfile),
              AllOf(HasSubstr("a has NCCL 2.28.9, and b has NCCL 2.21.5"), HasSubstr("--copy-libraries")));

  const ScopedVariable here("LOCKSTEP_LIBRARY_PATH", folder.path() / "here");
  const ScopedVariable cache("XDG_CACHE_HOME", folder.path() / "here/cache");
  options.copy_libraries = true;
  EXPECT_THAT(refusal(hostfile), HasSubstr("This computer has no NCCL for CUDA 13 to copy"));
  const std::string ours = read_file(install("here/libnccl.so.2", 23001));
  // Later launches find the copies by themselves.
  for (const bool copies : {true, false}) {
    options.copy_libraries = copies;
    launch(hostfile);
    const LogLine loaded = events.await<LogLine>(
        [](const LogLine& line) { return line.rank == 1 && line.text.ends_with("libnccl.so.2"); });
    EXPECT_THAT(loaded.text, HasSubstr("/b/cache/lockstep-libraries/"));
    EXPECT_TRUE(read_file(loaded.text) == ours);
    expect_answer_and_stop();
  }
  EXPECT_THAT(details("libraries", CheckOutcome::Warning), Contains(HasSubstr("This computer has no cuBLASLt")));
}

TEST_F(GpuHosts, OnlySeveralRanksNeedNcclAndCublasIsAWarning) {
  fs::remove_all(folder.path() / "a");
  EXPECT_THAT(refusal(host("a", "slots=2")), HasSubstr("On a: There is no libnccl.so.2"));
  launch(host("a", "slots=1"));
  expect_answer_and_stop();
  EXPECT_THAT(details("libraries", CheckOutcome::Warning), Contains(HasSubstr("long prompts are read slowly")));
}

TEST_F(GpuHosts, ACheckNamesWhoElseUsesAGpu) {
  options.model.clear();
  launch(host("a", fmt::format("slots=1 env=STAND_IN_USER={}", ::getpid())) + host("b", "slots=1"), LaunchGoal::Check);
  EXPECT_FALSE(events.await<JobEnded>().failure);
  EXPECT_THAT(details("gpu", CheckOutcome::Warning),
              ElementsAre(HasSubstr(fmt::format("in use by process {} (test_gpu_hosts, 3.0 GiB)", ::getpid()))));
  EXPECT_THAT(details("gather", CheckOutcome::Passed), ElementsAre(HasSubstr("2 ranks gathered the right values")));
}

TEST_F(GpuHosts, ACheckNamesAHostWithoutGpusAmongOthers) {
  launch(host("a", "slots=1") + host("b", "slots=1 env=CUDA_VISIBLE_DEVICES="), LaunchGoal::Check);
  events.await<JobEnded>();
  EXPECT_THAT(details("gather", CheckOutcome::Failed), ElementsAre(HasSubstr("Of a and b, one offers GPUs")));
}

TEST_F(GpuHosts, AvoidedGpusAreLeftOutAndSoIsAHostWithoutAny) {
  options.avoided = {{"a", "GPU-0-0"}, {"b", "GPU-1-0"}};
  launch(host("a", "slots=1") + host("b", "slots=2"));
  EXPECT_THAT(events.await<JobPlanned>().plan.ranks,
              ElementsAre(Field(&RankPlan::device, Field(&DeviceInfo::uuid, "GPU-1-1"))));
  expect_answer_and_stop();
  for (const JobStatus& status : events.seen<JobStatus>()) EXPECT_FALSE(status.verdict);
  EXPECT_THAT(refusal(host("a", "slots=1")), HasSubstr("No device is left"));
}

TEST_F(GpuHosts, LibrariesAreFoundInToolkitsAndWheelsTheNewestFirst) {
  const ScopedVariable home("HOME", folder.path() / "my [home]");
  const ScopedVariable toolkit("CUDA_HOME", folder.path() / "toolkit");
  const ScopedVariable first("LD_LIBRARY_PATH", folder.write("broken/libnccl.so.2", "no library").parent_path());
  const std::vector<std::string> expected{
      install("my [home]/.local/lib/python3.11/site-packages/nvidia/nccl/lib/libnccl.so.2", 10003),
      install("my [home]/miniconda3/envs/llm/lib/python3.9/site-packages/nvidia/cu13/lib/libnccl.so.2", 10002),
      install("toolkit/lib64/libnccl.so.2", 10001)};
  install("my [home]/.venv/lib/python3.12/site-packages/nvidia/nccl/lib/libnccl.so.2", 10004, 12);
  const FoundLibraries found = find_gpu_libraries(GpuLibraryKind::Nccl, 13, {node});
  std::vector<std::string> paths;
  for (const GpuLibrary& library : found.libraries) {
    if (library.path.starts_with(folder.path().native())) paths.push_back(library.path);
  }
  EXPECT_EQ(paths, expected);
  EXPECT_THAT(found.failures, Contains(Field(&LibraryFailure::cause, HasSubstr("broken/libnccl.so.2 does not load"))));
}

}  // namespace
}  // namespace lockstep::test
