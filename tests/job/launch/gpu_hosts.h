#pragma once

#include <map>

#include <gmock/gmock.h>

#include "tests/job/launch/stand_ins/contents.h"
#include "tests/support/event_log.h"
#include "tests/support/files.h"
#include "tests/support/processes.h"

namespace lockstep::test {

/// Hosts whose driver, libraries and back end are stand-ins.
class GpuHosts : public testing::Test {
 protected:
  void SetUp() override {
    std::filesystem::create_directories(node.parent_path());
    std::filesystem::copy_file(program("lockstep-node"), node);
    install_backend(13000);
    folder.write("driver/libnvidia-ml.so.1", stand_in_driver());
    for (const char* host : {"a", "b"}) {
      install(fmt::format("{}/libnccl.so.2", host), 22809);
      for (const int major : {12, 13}) install(fmt::format("{}/libcublasLt.so.{}", host, major), 12345);
    }
    controller = start_controller(node, events.sink());
  }

  void TearDown() override {
    controller.reset();
    EXPECT_TRUE(tag.all_end());
  }

  std::filesystem::path install(const std::string& path, int version, int cuda_major = 13, int cuda_minor = 0) const {
    return folder.write(path, stand_in_library(version, cuda_major, cuda_minor));
  }

  void install_backend(int version) const {
    folder.write(fmt::format("build/lib/liblockstep-cuda{}.so", version / 1000), stand_in_backend(version));
  }

  /// Runs a job, and returns the version of the back end that each rank has loaded.
  std::map<int, int> backends_used(const std::string& hostfile) {
    constexpr std::string_view kMark = "back end ";
    launch(hostfile);
    expect_answer_and_stop();
    std::map<int, int> used;
    for (const LogLine& line : events.seen<LogLine>()) {
      if (line.rank && line.text.starts_with(kMark)) used[*line.rank] = std::stoi(line.text.substr(kMark.size()));
    }
    return used;
  }

  std::string host(const std::string& name, const std::string& settings) const {
    return fmt::format(
        R"({0} ssh=no wrapper="env XDG_CACHE_HOME={1} LD_LIBRARY_PATH={1}/driver" env=STAND_IN_HOST={2} )"
        "env=LOCKSTEP_LIBRARY_PATH={1}/{0} env=XDG_CACHE_HOME={1}/{0}/cache {3}\n",
        name, folder.path().string(), name[0] - 'a', settings);
  }

  void launch(const std::string& hostfile, LaunchGoal goal = LaunchGoal::Run) {
    options.hostfile = folder.write("hostfile", hostfile);
    controller->send(LaunchJob{options, goal, true, pin});
  }

  std::string refusal(const std::string& hostfile) {
    launch(hostfile);
    return events.await<JobEnded>().failure.value_or(Failure{}).message;
  }

  void expect_answer_and_stop() {
    controller->send(Request{1, "The ferry", {.max_new_tokens = 3, .ignore_eos = true}});
    EXPECT_EQ(events.await<SequenceFinished>().tokens.size(), 3);
    controller->send(StopJob{});
    EXPECT_FALSE(events.await<JobEnded>().failure);
  }

  /// Runs a job, and returns the numbers of its GPUs.
  std::vector<int> gpus_used(const std::string& hostfile) {
    launch(hostfile);
    std::vector<int> used;
    for (const auto plan = events.await<JobPlanned>().plan; const RankPlan& rank : plan.ranks)
      used.push_back(rank.device.index);
    expect_answer_and_stop();
    return used;
  }

  std::vector<std::string> details(const std::string& name, CheckOutcome outcome) const {
    std::vector<std::string> found;
    for (const HostCheck& check : events.seen<HostCheck>()) {
      if (check.name == name && check.outcome == outcome) found.push_back(check.detail);
    }
    return found;
  }

  ProcessTag tag;
  TempFolder folder;
  std::filesystem::path node = folder.path() / "build/bin/lockstep-node";
  std::optional<JobPin> pin;
  JobOptions options{.model = fixture("llama"), .plan = {.stages = 1}};
  EventLog events;
  std::unique_ptr<Controller> controller;
};

}  // namespace lockstep::test
