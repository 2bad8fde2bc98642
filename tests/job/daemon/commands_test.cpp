#include <csignal>

#include <fcntl.h>
#include <sys/resource.h>

#include "engine/job/daemon/job_entry.h"
#include "engine/os/files.h"
#include "tests/job/daemon/jobs_fixture.h"
#include "tests/support/program.h"
#include "tests/support/scoped.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::StartsWith;

class Commands : public JobsTest {
 protected:
  void expect_refusal(const Arguments& arguments, int code, const std::string& cause) const {
    SCOPED_TRACE(testing::PrintToString(arguments));
    const Outcome outcome = Program(arguments).wait();
    EXPECT_EQ(outcome.code, code);
    EXPECT_THAT(outcome.errors, HasSubstr(cause));
    EXPECT_EQ(outcome.out, "");
  }

  Arguments batch_of(int prompts) const {
    for (int id = 0; id < prompts; ++id) {
      folder().write(fmt::format("in/{}.json", id), fmt::format(R"({{"id": {0}, "prompt": "Number {0}"}})", id));
    }
    return Arguments{"--input", folder().path() / "in", "--output", folder().path() / "out"} +
           words("--max-new-tokens 6 --temperature 0 --ignore-eos");
  }
};

const Arguments kRequest = words("--prompt-ids 5,17,9 --max-new-tokens 6 --temperature 0 --ignore-eos --seed 1");

TEST_F(Commands, AJobOutlivesStartAndAnswersAsGenerateDoes) {
  const Json job = run_json(on_fixture("start", "llama", "--ranks 2 --port 0")).at(0)["job"];
  const std::string id = job["id"];
  EXPECT_EQ(job["state"], "ready");
  EXPECT_EQ(job["ranks"], 2);
  EXPECT_THAT(call_api(job["url"], "/health"), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(Program({"jobs"}).wait().out, HasSubstr(id + "  this computer  ready"));

  const Json state = run_json({"attach", id.substr(0, 3), "--once"}).at(0);
  EXPECT_EQ(state["job"]["url"], job["url"]);
  EXPECT_THAT(state["plan"]["ranks"], SizeIs(2));
  EXPECT_EQ(state["ranks"][1]["process_id"], tag().node("rank 1"));
  EXPECT_EQ(run_json(Arguments{"attach"} + kRequest), run_json(on_fixture("generate", "llama") + kRequest));

  Program follower({"attach", "--json"});
  ASSERT_TRUE(eventually([&] { return !follower.out().empty(); }));
  EXPECT_EQ(run_json({"stop"}).at(0)["ended_ranks"], 2);
  EXPECT_THAT(tag().nodes("rank"), IsEmpty());
  EXPECT_THAT(names_in(jobs_folder()), IsEmpty());
  EXPECT_EQ(call_api(job["url"], "/health"), "");
  EXPECT_EQ(follower.wait().code, 0);
  EXPECT_EQ(Program({"jobs"}).wait().out, "No jobs.\n");
}

TEST_F(Commands, AFailedStartHasTheUsualMessageAndLeavesNothing) {
  for (const Arguments& options : {Arguments{"--model", folder().path() / "absent"},
                                   Arguments{"--model", fixture("llama"), "--gpu-memory", "1KiB"},
                                   Arguments{"--model", fixture("llama"), "--hostfile", folder().path() / "absent"}}) {
    const Outcome usual = Program(words("generate --prompt a --device cpu") + options).wait();
    const Outcome started = Program(words("start --device cpu") + options).wait();
    EXPECT_EQ(started.code, 2);
    EXPECT_EQ(started.errors, usual.errors);
    EXPECT_THAT(names_in(jobs_folder()), IsEmpty());
  }
}

TEST_F(Commands, RefuseWhatMakesNoSense) {
  expect_refusal(on_fixture("start", "llama", "--input somewhere"), 2, "both --input and --output");
  expect_refusal(on_fixture("start", "llama", "--temperature 1"), 2, "are for a batch");
  expect_refusal(on_fixture("start", "llama", "--host 0.0.0.0"), 2, "needs an API key");
  expect_refusal(on_fixture("start", "llama", "--output out --input") + Arguments{folder().path() / "absent"}, 2,
                 "absent");
  expect_refusal({"jobs", "--on", ""}, 2, "--on");
  expect_refusal({"attach"}, 2, "There is no job on this computer");
  expect_refusal({"stop", "0123"}, 2, "There is no job 0123");
  expect_refusal({"stop", "0123", "--all"}, 2, "not both");

  const ScopedVariable state("XDG_STATE_HOME", folder().write("file", ""));
  expect_refusal(on_fixture("start", "llama"), 1, "Set XDG_STATE_HOME");
}

TEST_F(Commands, StopEndsOnlyTheJobThatIsNamed) {
  const Json first = run_json(on_fixture("start", "llama", "--port 0")).at(0)["job"];
  const std::string url = first["url"];
  expect_refusal(on_fixture("start", "llama", "--port " + url.substr(url.rfind(':') + 1)), 1, "port");
  const std::string second = run_json(on_fixture("start", "llama", "--no-wait")).at(0)["job"]["id"];
  expect_refusal({"stop"}, 2, "several jobs");

  EXPECT_EQ(run_json({"stop", first["id"]}).at(0)["stopped"], first["id"]);
  EXPECT_THAT(run_json(Arguments{"attach"} + kRequest).at(0)["tokens"], SizeIs(6));
  EXPECT_EQ(run_json({"stop", "--all"}).at(0)["stopped"], second);
}

TEST_F(Commands, ABatchGoesOnAndFreesItsRanks) {
  run_json(on_fixture("start", "llama", "--no-wait") + batch_of(5));
  run_json({"attach"});  // Until it has ended.
  EXPECT_TRUE(tag().all_end());
  const Json job = run_json({"jobs"}).at(0)["jobs"].at(0);
  EXPECT_EQ(job["state"], "finished");
  EXPECT_EQ(job["batch"]["answered"], 5);
  run_json({"stop"});
  EXPECT_EQ(run_json(on_fixture("batch", "llama") + batch_of(5)).at(0)["skipped"], 5);
}

TEST_F(Commands, RecoveryIsOnAndGoesOnWithNobodyAttached) {
  run_json(on_fixture("start", "llama", "--ranks 2 --watch --inject rank=1,step=2,site=logits,fault=crash") +
           batch_of(1));
  ASSERT_TRUE(eventually([&] { return fs::exists(folder().path() / "out/0.json"); }));
  EXPECT_THAT(names_in(jobs_folder().parent_path() / "incidents"), SizeIs(1));
  EXPECT_EQ(run_json({"jobs"}).at(0)["jobs"].at(0)["state"], "ready");
  run_json({"stop"});
}

TEST_F(Commands, AttachGivesTheVerdictAndRestarts) {
  const std::string url =
      run_json(on_fixture("start", "llama",
                          "--ranks 2 --port 0 --no-recover --inject rank=1,step=2,site=logits,fault=crash"))
          .at(0)["job"]["url"];
  for (const Arguments& options : {kRequest, Arguments{"--once"}}) {
    const Outcome outcome = Program(Arguments{"attach", "--json"} + options).wait();
    EXPECT_EQ(outcome.code, 3);
    EXPECT_EQ(outcome.lines().back()["verdict"]["kind"], "exited");
  }
  EXPECT_THAT(call_api(url, "/health"), StartsWith("HTTP/1.1 503"));
  EXPECT_THAT(run_json(Arguments{"attach", "--restart"} + kRequest).at(0)["tokens"], SizeIs(6));
  EXPECT_THAT(call_api(url, "/health"), StartsWith("HTTP/1.1 200"));
  run_json({"stop"});
}

TEST_F(Commands, AControllerThatCrashesLeavesItsStack) {
  const Json job = run_json(on_fixture("start", "llama")).at(0)["job"];
  const rlimit no_core{};
  ASSERT_EQ(::prlimit(job["process_id"].get<int>(), RLIMIT_CORE, &no_core, nullptr), 0);
  write_all(UniqueFd(::open(fmt::format("/proc/{}/fd/2", job["process_id"].get<int>()).c_str(),
                            O_WRONLY | O_APPEND | O_CLOEXEC))
                .get(),
            "Last words.\n");
  ::kill(job["process_id"].get<int>(), SIGABRT);

  std::vector<JobSummary> jobs;
  ASSERT_TRUE(eventually([&] {
    jobs = local_jobs();
    return !jobs.empty() && jobs[0].standing == JobStanding::Lost;
  }));
  const fs::path log = crash_log_of(jobs[0].id);
  EXPECT_THAT(jobs[0].detail, HasSubstr("crashed: see " + log.string()));
  EXPECT_THAT(read_file(log), testing::ContainsRegex(R"(^[0-9-]{10}T[0-9:.]{12}Z \[info\] The controller of job )"));
  EXPECT_THAT(read_file(log), HasSubstr("has started.\nLast words.\nSIGABRT ended Lockstep"));
  EXPECT_THAT(read_file(log), HasSubstr("bin/lockstep("));
}

TEST_F(Commands, AStartThatIsKilledOrInterruptedTakesItsJobAlong) {
  const fs::path wrapper = folder().write("frozen", "#!/bin/sh\nkill -STOP $$\n");
  fs::permissions(wrapper, fs::perms::owner_all);
  const ScopedVariable never_ready("LOCKSTEP_RANK_WRAPPER", wrapper);
  for (const int signal : {SIGKILL, SIGINT}) {
    Program start(on_fixture("start", "llama", "--stall-limit 600"));
    ASSERT_TRUE(eventually([&] {
      const std::vector<JobSummary> jobs = local_jobs();
      return !jobs.empty() && jobs[0].ranks == 1;
    }));
    ::kill(start.id(), signal);
    EXPECT_EQ(start.wait().code, signal == SIGINT ? 130 : -SIGKILL);
    EXPECT_TRUE(eventually([&] { return controllers().empty(); }));
    EXPECT_THAT(names_in(jobs_folder()), IsEmpty());
  }
}

}  // namespace
}  // namespace lockstep::test
