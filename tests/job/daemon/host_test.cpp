#include "engine/os/files.h"
#include "tests/job/daemon/jobs_fixture.h"
#include "tests/support/program.h"
#include "tests/support/scoped.h"
#include "tests/support/sshd.h"
#include "tests/support/terminal.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;
using testing::StartsWith;

class OnHost : public JobsTest {
 protected:
  SshCluster make_cluster(bool namespaces = false) const {
    return SshCluster({.environment = {{ProcessTag::kVariable, tag().value()}}, .namespaces = namespaces});
  }

  static Arguments through(const SshCluster& cluster) {
    return {"--hostfile", cluster.write_hostfile(), "--ssh-config", cluster.config_file()};
  }

  static std::vector<std::string> entries_on(const SshHost& host) {
    return names_in(host.home / ".local/state/lockstep/jobs");
  }
};

const Arguments kRequest = words("--prompt-ids 5,17,9 --max-new-tokens 6 --temperature 0 --ignore-eos --seed 1");

TEST_F(OnHost, AJobOutlivesItsTerminalAndAnotherAttaches) {
  const SshCluster cluster = make_cluster(true);
  const SshHost& first = cluster.hosts()[0];
  fs::create_directory(first.home / "in");
  const Json job =
      run_json(on_fixture("start", "llama", "--on node-a --watch --input in --output out --max-new-tokens 4") +
               through(cluster))
          .at(0)["job"];
  EXPECT_EQ(job["host"], "node-a");
  EXPECT_EQ(job["batch"]["output"], (first.home / "out").string());
  EXPECT_THAT(entries_on(first), SizeIs(1));
  EXPECT_THAT(local_jobs(), IsEmpty());
  ASSERT_TRUE(eventually([&] { return controllers() == std::vector<int>{job["process_id"]}; }));

  // The computer that started it is gone.
  if (cluster.network() != nullptr) {
    for (const int host : {0, 1}) cluster.network()->cut(NamespaceNetwork::kController, host);
  }
  write_file_atomically(first.home / "in/a.json", R"({"id": "a", "prompt": "Hello"})");
  ASSERT_TRUE(eventually([&] { return fs::exists(first.home / "out/a.json"); }));
  if (cluster.network() != nullptr) cluster.network()->restore();

  const ScopedVariable another_computer("XDG_STATE_HOME", folder().path() / "other");
  EXPECT_EQ(run_json(Arguments{"jobs"} + through(cluster)).at(0)["jobs"].at(0)["id"], job["id"]);
  const Json state = run_json({"attach", "--once", "--on", "node-a", "--ssh-config", cluster.config_file()}).at(0);
  EXPECT_EQ(state["job"]["state"], "ready");
  EXPECT_EQ(state["job"]["batch"]["answered"], 1);
  EXPECT_EQ(state["ranks"][0]["host"], "node-a");
  EXPECT_EQ(state["ranks"][1]["host"], "node-b");
  EXPECT_EQ(run_json(Arguments{"attach"} + through(cluster) + kRequest),
            run_json(on_fixture("generate", "llama") + kRequest));

  EXPECT_EQ(run_json(Arguments{"stop"} + through(cluster)).at(0)["ended_ranks"], 2);
  EXPECT_THAT(entries_on(first), IsEmpty());
}

TEST_F(OnHost, QuestionsOfBothLoginsReachTheTerminal) {
  const SshCluster cluster = make_cluster();
  write_file_atomically(cluster.known_hosts_file(), "");
  fs::remove(cluster.identity_file());
  generate_ssh_key(cluster.identity_file(), "ed25519", "swordfish");
  const ScopedVariable token("HF_TOKEN", "hf_secret");

  AtTerminal start(on_fixture("start", "llama", "--on node-a") + through(cluster));
  for (const std::string host : {"node-a", "node-b"}) {
    start.answer(host + " is not a known host", "y");
    start.answer("assphrase", "swordfish");
  }
  EXPECT_THAT(start.finish(), Not(HasSubstr("swordfish")));
  const fs::path home = cluster.hosts()[0].home;
  EXPECT_TRUE(fs::exists(home / ".ssh/known_hosts"));
  for (const auto& file : fs::recursive_directory_iterator(home / ".local/state")) {
    if (!file.is_regular_file()) continue;
    for (const char* secret : {"swordfish", "hf_secret"}) EXPECT_THAT(read_file(file), Not(HasSubstr(secret)));
  }

  // It logs in twice, to find the job and to stop it, and asks once.
  AtTerminal stop({"stop", "--on", "node-a", "--ssh-config", cluster.config_file()});
  stop.answer("assphrase", "swordfish");
  EXPECT_THAT(stop.finish(), HasSubstr("2 ranks ended"));
}

TEST_F(OnHost, AQuestionWaitsForSomebodyWhoCanAnswerIt) {
  const SshCluster cluster = make_cluster();
  fs::remove(cluster.identity_file());
  generate_ssh_key(cluster.identity_file(), "ed25519", "swordfish");
  JobOptions options = small_job();
  options.ranks.reset();
  options.hostfile = cluster.write_hostfile();
  options.ssh_config = cluster.config_file();
  {
    Follower owner;
    owner->send(LaunchJob{options});
    owner.await<SecretQuestion>();
    owner->detach();
    owner.await_summary([](const JobSummary& job) { return job.detached; });
  }

  EXPECT_THAT(AtTerminal({"attach", "--once"}).finish(), HasSubstr("A login has a question"));
  Program script(Arguments{"attach", "--json"});
  ASSERT_TRUE(eventually([&] { return !script.out().empty(); }));
  EXPECT_EQ(local_jobs().at(0).standing, JobStanding::Asking);

  AtTerminal user(Arguments{"attach"} + kRequest);
  user.answer("assphrase", "swordfish");
  user.finish();
  EXPECT_EQ(run_json({"stop"}).at(0)["ended_ranks"], 2);
  EXPECT_EQ(script.wait().code, 0);
}

TEST_F(OnHost, StopNamesAHostThatItCannotReach) {
  if (!NamespaceNetwork::allowed()) GTEST_SKIP() << "Cutting a host off needs network namespaces.";
  const SshCluster cluster = make_cluster(true);
  run_json(on_fixture("start", "llama", "--on node-a --reconnect-grace 10") + through(cluster));
  cluster.network()->cut(0, 1);
  const Outcome stopped = Program({"stop", "--json", "--on", "node-a", "--ssh-config", cluster.config_file()}).wait();
  cluster.network()->restore();

  EXPECT_EQ(stopped.code, 1);
  EXPECT_THAT(stopped.errors, HasSubstr("node-b could not be reached"));
  EXPECT_EQ(stopped.lines().at(0)["ended_ranks"], 1);
  EXPECT_EQ(stopped.lines().at(0)["unreachable_hosts"], Json::array({"node-b"}));
  EXPECT_THAT(entries_on(cluster.hosts()[0]), IsEmpty());
  EXPECT_TRUE(tag().all_end());
}

TEST_F(OnHost, ServesThereWithoutAHostfileAndNamesWhatIsAmiss) {
  const SshCluster cluster = make_cluster();
  const Arguments there{"--on", "node-a", "--ssh-config", cluster.config_file()};
  const auto refusal = [&](const Arguments& options) {
    const Outcome outcome = Program(on_fixture("start", "llama") + there + options).wait();
    EXPECT_EQ(outcome.code, 2);
    return outcome.errors;
  };
  EXPECT_THAT(refusal({"--hostfile", folder().write("hostfile", "node-a\nlocalhost\n")}),
              HasSubstr("line 2: localhost stands for this computer"));
  EXPECT_THAT(refusal(words("--input absent --output out")), HasSubstr("On node-a: "));

  const Json job = run_json(on_fixture("start", "llama", "--ranks 2 --port 0") + there).at(0)["job"];
  EXPECT_THAT(call_api(job["url"], "/health"), StartsWith("HTTP/1.1 200"));

  // A host that cannot be asked hides no other's job, and makes "the only job" uncertain.
  cluster.prepend_config("Host node-b\n  ProxyCommand false\n");
  const Outcome listed = Program(Arguments{"jobs", "--json"} + through(cluster)).wait();
  EXPECT_EQ(listed.code, 1);
  EXPECT_EQ(listed.lines().at(0)["jobs"].at(0)["ranks"], 2);
  EXPECT_EQ(listed.lines().at(0)["unreachable"].at(0)["host"], "node-b");
  EXPECT_EQ(Program(Arguments{"stop"} + through(cluster)).wait().code, 1);
  EXPECT_EQ(run_json(Arguments{"stop", job["id"]} + through(cluster)).at(0)["ended_ranks"], 2);
  EXPECT_THAT(entries_on(cluster.hosts()[0]), IsEmpty());
}

}  // namespace
}  // namespace lockstep::test
