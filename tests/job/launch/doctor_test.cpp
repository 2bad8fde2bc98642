// `lockstep doctor`, and the rates that it and a launch remember.

#include "engine/os/files.h"
#include "tests/job/launch/cluster_test.h"
#include "tests/support/scoped.h"

namespace lockstep::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Doctor : public ClusterTest {
 protected:
  static std::vector<std::string> details(const Json& report, const std::string& name) {
    std::vector<std::string> found;
    for (const Json& check : report.at("checks")) {
      if (check.at("name") == name) found.push_back(check.at("detail"));
    }
    return found;
  }
};

TEST_F(Doctor, CarriesOnPastFailuresAndGivesEachARemedy) {
  start({.hosts = 3}).prepend_config("Host node-b\n User nobody-at-all");
  const Outcome outcome =
      run(on_fixture("doctor", "llama", "--json") + on("node-a slots=2\nnode-b\nnode-c model=/no/such/model"));
  EXPECT_EQ(outcome.code, 1);
  const Json report = outcome.lines().at(0);
  EXPECT_EQ(report.at("ok"), false);
  std::vector<std::string> failed;
  std::vector<std::string> passed;
  for (const Json& check : report.at("checks")) {
    const std::string name = check.at("host").get<std::string>() + " " + check.at("name").get<std::string>();
    (check.at("ok") == true ? passed : failed).push_back(name);
    EXPECT_EQ(check.at("remedy").is_null(), check.at("outcome") == "ok") << check;
  }
  EXPECT_THAT(failed, ElementsAre("node-b ssh", "node-c model"));
  EXPECT_THAT(passed, testing::IsSupersetOf({"node-a ssh", "node-a bundle", "node-a cpu", "node-a shared-memory",
                                             "node-a disk", "node-a model", "node-a interface", "node-a network",
                                             "node-c network", "node-a gather"}));
  EXPECT_THAT(outcome.out, HasSubstr("3 ranks gathered the right values"));
  EXPECT_EQ(run_json(words("doctor --device cpu")).at(0).at("ok"), true);
}

TEST_F(Doctor, ProvesAClusterAndWritesAReportWithoutSecrets) {
  constexpr std::string_view kSecret = "open-sesame-4711";
  const ScopedVariable token("HF_TOKEN", std::string(kSecret));
  const std::filesystem::path model = folder().path() / kSecret;
  std::filesystem::copy(fixture("llama"), model);
  start();
  const std::filesystem::path file = folder().path() / "report.json";
  const Json shown = run_json(words("doctor --full --device cpu") + Arguments{"--model", model, "--report", file} +
                              on("node-a slots=2\nnode-b"))
                         .at(0);
  EXPECT_EQ(shown.at("report"), file.string());
  EXPECT_THAT(read_file(file), testing::AllOf(HasSubstr("/[secret]"), testing::Not(HasSubstr(kSecret))));

  const Json report = read_json_file(file);
  EXPECT_EQ(report.at("format"), "lockstep-report");
  EXPECT_EQ(report.at("ok"), true);
  EXPECT_EQ(report.at("hosts").size(), 2);
  EXPECT_EQ(report.at("plan").at("measured"), true);
  EXPECT_THAT(details(report, "kernels"), ElementsAre(HasSubstr("passed all"), HasSubstr("passed all")));
  EXPECT_THAT(details(report, "speed"), ElementsAre(HasSubstr("% of the plan's")));
  EXPECT_THAT(details(report, "splits"), ElementsAre(HasSubstr("4 splits gave the digest")));
  EXPECT_THAT(details(report, "recovery"),
              ElementsAre("A stall of rank 2 was named, and the restarted job gave the same digest."));
}

TEST_F(Doctor, RunsNoJobAfterAFailedCheckAndStillWritesItsReport) {
  const std::filesystem::path file = folder().path() / "report.json";
  EXPECT_EQ(run(words("doctor --full --device cpu --model /no/such/model") + Arguments{"--report", file}).code, 1);
  EXPECT_THAT(details(read_json_file(file), "jobs"), ElementsAre("None was tried."));
}

TEST_F(Doctor, LeavesRatesForPlansUntilTheyAreOldOrDamaged) {
  namespace fs = std::filesystem;
  const ScopedVariable cache("XDG_CACHE_HOME", folder().path());
  const auto is_measured = [&](const std::string& ranks) {
    return run_json(on_fixture("plan", "llama", "--ranks " + ranks)).at(0).at("measured") == true;
  };
  EXPECT_FALSE(is_measured("2"));
  EXPECT_EQ(details(run_json(words("doctor --device cpu --ranks 2")).at(0), "rates").size(), 2);
  EXPECT_TRUE(is_measured("2"));
  EXPECT_FALSE(is_measured("3")) << "Three ranks share the memory's bandwidth in another way.";

  const std::vector<fs::path> files{fs::directory_iterator(folder().path() / "lockstep-rates"), {}};
  for (const fs::path& file : files) fs::last_write_time(file, fs::last_write_time(file) - std::chrono::days{8});
  EXPECT_FALSE(is_measured("2"));
  for (const char* text : {"", "1 0 1 1 1", "nan 1 1 1 1", "1 1 1 1 -1"}) {
    for (const fs::path& file : files) write_file_atomically(file, text);
    EXPECT_FALSE(is_measured("2")) << text;
  }
}

}  // namespace
}  // namespace lockstep::test
