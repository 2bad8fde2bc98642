// Launches on SSH hosts as people have set them up. networks_test.cpp has the cases that need a real network.

#include <csignal>
#include <cstring>
#include <functional>
#include <optional>

#include "engine/os/files.h"
#include "engine/os/subprocess.h"
#include "tests/job/launch/cluster_test.h"
#include "tests/support/scoped.h"
#include "tests/support/terminal.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

constexpr const char* kBoth = "node-a slots=1\nnode-b slots=1\n";

class Launching : public ClusterTest {
 protected:
  void lock_identity() const {
    run_program({"ssh-keygen", "-p", "-a", "1", "-N", "open sesame", "-f", cluster().identity_file()});
  }

  std::string script(const std::string& name, const std::string& text) const {
    const fs::path file = folder().write(name, "#!/bin/sh\n" + text);
    fs::permissions(file, fs::perms::owner_all);
    return file;
  }

  /// Presses Ctrl-C once the job has got so far.
  void interrupt(const Arguments& arguments, const std::function<bool(const Program&)>& has_arrived) const {
    Program job(arguments);
    ASSERT_TRUE(eventually([&] { return has_arrived(job); })) << job.errors();
    ::kill(-job.id(), SIGINT);
    const Outcome outcome = job.wait();
    EXPECT_EQ(outcome.code, 128 + SIGINT) << outcome.errors;
    EXPECT_THAT(outcome.errors, Not(HasSubstr("cancelled")));
    EXPECT_TRUE(tag().all_end());
  }

  static auto says(const std::string& text) {
    return [text](const Program& job) { return job.errors().find(text) != std::string::npos; };
  }
};

TEST_F(Launching, PortsComeFromTheHostfileOrTheConfigAndAGreetingGoesToTheLog) {
  start({.server_config = R"(ForceCommand printf Welcome; exec /bin/sh -c "$SSH_ORIGINAL_COMMAND")"});
  const Arguments hosts = on(fmt::format("127.0.0.1 slots=1 port={}\nnode-b slots=1", cluster().hosts()[0].port));
  EXPECT_THAT(expect_bits_of_one_rank(hosts + words("--verbose")),
              AllOf(HasSubstr("[127.0.0.1] Welcome\n"), HasSubstr("[node-b] Welcome\n")));
}

TEST_F(Launching, AMissingHostfileNeverMeansThisComputer) {
  expect_refusal(generate() + words("--hostfile absent/hosts"), 2, fs::absolute("absent/hosts"));
}

TEST_F(Launching, TheModelLiesAtADifferentPathOnEachHost) {
  start();
  fs::copy(fixture("llama"), cluster().hosts()[0].home / "my models");
  fs::copy(fixture("llama"), cluster().hosts()[1].home / "other");
  expect_bits_of_one_rank(on("node-a model=\"~/my models\"\nnode-b model=other") + words("--model /nowhere"));

  JobOptions options = job("node-a\nnode-b model=/no/such/model");
  send(LaunchJob{options});
  EXPECT_THAT(events().await<JobEnded>().failure.value().message,
              HasSubstr("On node-b: Cannot open the model folder /no/such/model"));
  EXPECT_THAT(events().seen<JobPlanned>(), IsEmpty());
}

TEST_F(Launching, RanksReadForwardedVariablesByteForByte) {
  start({.hosts = 1});
  const ScopedVariable forwarded("NCCL_LINES", "one\ntwo");
  const ScopedVariable file("DS_ENV_FILE",
                            folder().write("env", "A=8(x3)\nB={\\\"a\\\": [1]}\nC=lost\nD=\"$HOME/$A\"\n"));
  send(LaunchJob{job(R"(node-a env=C="it's $HOME")")});
  events().await<JobReady>();
  const std::string environment = '\0' + read_file(fmt::format("/proc/{}/environ", tag().node("rank 0")));
  for (const char* entry : {"NCCL_LINES=one\ntwo", "A=8(x3)", R"(B={"a": [1]})", "C=it's $HOME"}) {
    EXPECT_NE(environment.find("\0"s + entry + '\0'), std::string::npos) << entry;
  }
  EXPECT_THAT(environment, HasSubstr("\0D="s + (cluster().hosts()[0].home / "8(x3)").string() + '\0'));
}

TEST_F(Launching, AfterAKilledControllerANewLaunchWorksAtOnce) {
  start();
  Program first(generate() + on(kBoth) + words("--inject rank=0,step=1,site=embedding,fault=stall --stall-grace 1000"));
  tag().node("rank 1");
  ::kill(first.id(), SIGKILL);
  expect_bits_of_one_rank(on(kBoth));
}

TEST_F(Launching, OfTwoJobsOnTheSameHostsOneCanBeStopped) {
  start();
  send(LaunchJob{job(kBoth)});
  events().await<JobReady>();
  EXPECT_EQ(Program(generate() + on(kBoth)).wait().code, 0);
  send(Request{1, "The ferry", {.max_new_tokens = 3, .ignore_eos = true}});
  EXPECT_THAT(events().await<SequenceFinished>().tokens, SizeIs(3));
}

TEST_F(Launching, AHostWithoutTheHubGetsAModelIntoItsCacheOnceForASharedHome) {
  start({.shared_home = true});
  const std::string snapshot = "hub/models--owner--tiny/snapshots/" + std::string(40, 'c');
  fs::create_directories(folder().path() / snapshot);
  fs::copy(fixture("llama"), folder().path() / snapshot);
  const fs::path branch = folder().write("hub/models--owner--tiny/refs/main", std::string(40, 'c'));
  const ScopedVariable offline("HF_HUB_OFFLINE", "1");
  const ScopedVariable cache("HF_HUB_CACHE", folder().path() / "hub");
  const Arguments job = on(kBoth) + words("--model owner/tiny");
  EXPECT_THAT(expect_bits_of_one_rank(job), HasSubstr(": receiving "));
  EXPECT_TRUE(fs::exists(cluster().hosts()[0].home / ".cache/huggingface" / snapshot / "model.safetensors"));

  fs::remove(branch);
  EXPECT_THAT(expect_bits_of_one_rank(job), Not(HasSubstr("receiving")));
  expect_refusal(generate() + job + words("--model owner/other"), 1, "This computer cannot send it either");
}

TEST_F(Launching, AnAdapterIsSentAsAModelIs) {
  start();
  for (const auto& [name, files] : {std::pair("tiny", "mistral"), {"lora", "adapters/mistral"}}) {
    const std::string repository = fmt::format("hub/models--owner--{}", name);
    const fs::path snapshot = folder().path() / repository / "snapshots" / std::string(40, 'c');
    fs::create_directories(snapshot);
    fs::copy(fixture(files), snapshot);
    folder().write(repository + "/refs/main", std::string(40, 'c'));
  }
  const ScopedVariable offline("HF_HUB_OFFLINE", "1");
  const ScopedVariable cache("HF_HUB_CACHE", folder().path() / "hub");
  const auto digest_with = [](const Arguments& options) {
    const Outcome outcome = Program(generate() + words("--model owner/tiny") + options).wait();
    EXPECT_EQ(outcome.code, 0) << outcome.errors;
    return outcome.lines().at(0).at("logits_digest");
  };
  const Json adapted = digest_with({"--lora", fixture("adapters/mistral")});
  EXPECT_NE(digest_with({}), adapted);
  EXPECT_EQ(digest_with(on(kBoth) + words("--lora owner/lora")), adapted);
  EXPECT_TRUE(fs::exists(cluster().hosts()[1].home / ".cache/huggingface/hub/models--owner--lora"));
  expect_refusal(generate() + on(kBoth) + words("--lora /no/such"), 2, "Cannot open the adapter's folder /no/such");
}

TEST_F(Launching, ADraftModelIsSentAsAModelIs) {
  start();
  const fs::path snapshot = folder().path() / "hub/models--owner--small/snapshots" / std::string(40, 'c');
  fs::create_directories(snapshot);
  fs::copy(fixture("gpt2"), snapshot);
  folder().write("hub/models--owner--small/refs/main", std::string(40, 'c'));
  const ScopedVariable offline("HF_HUB_OFFLINE", "1");
  const ScopedVariable cache("HF_HUB_CACHE", folder().path() / "hub");
  const auto answer_with = [](const Arguments& options) {
    const Outcome outcome = Program(generate() + Arguments{"--model", fixture("gpt2")} + options).wait();
    EXPECT_EQ(outcome.code, 0) << outcome.errors;
    return outcome.lines().at(0);
  };
  const Json drafted = answer_with(on(kBoth) + words("--draft-model owner/small --draft-tokens 2"));
  EXPECT_EQ(drafted.at("logits_digest"), answer_with({}).at("logits_digest"));
  EXPECT_GT(drafted.at("accepted_tokens"), 0);
  EXPECT_TRUE(fs::exists(cluster().hosts()[1].home / ".cache/huggingface/hub/models--owner--small"));
  expect_refusal(generate() + on(kBoth) + words("--draft-model /no/such"), 2, "Cannot open the model folder /no/such");
}

TEST_F(Launching, AModelThatIsSentCannotTakeAnotherFileAlong) {
  start({.hosts = 1});
  const fs::path snapshot = folder().path() / "hub/models--owner--tiny/snapshots" / std::string(40, 'c');
  fs::create_directories(snapshot);
  fs::copy(fixture("llama"), snapshot);
  folder().write("hub/models--owner--tiny/refs/main", std::string(40, 'c'));
  fs::remove(snapshot / "chat_template.jinja");
  fs::create_symlink(folder().write("diary", "private"), snapshot / "chat_template.jinja");
  const ScopedVariable offline("HF_HUB_OFFLINE", "1");
  const ScopedVariable cache("HF_HUB_CACHE", folder().path() / "hub");
  expect_refusal(generate() + on("node-a") + words("--model owner/tiny"), 2, "diary, outside the model's folder");
  EXPECT_FALSE(fs::exists(cluster().hosts()[0].home / ".cache/huggingface/hub/models--owner--tiny"));
}

TEST_F(Launching, APassphraseIsAskedOnceForAllHostsAndLaterLaunches) {
  start();
  lock_identity();
  send(LaunchJob{job(kBoth)});
  send(AnswerSecret{events().await<SecretQuestion>().prompt.host, std::nullopt});
  EXPECT_THAT(events().await<JobEnded>().failure.value().message, HasSubstr("ssh-add"));

  send(LaunchJob{job(kBoth)});
  send(AnswerSecret{events().await<SecretQuestion>().prompt.host, "wrong"});
  const SecretPrompt again = events().await<SecretQuestion>().prompt;
  EXPECT_TRUE(again.retry);
  send(AnswerSecret{again.host, "open sesame"});
  events().await<JobReady>();
  stop();
  send(LaunchJob{job(kBoth)});
  events().await<JobReady>();
  EXPECT_THAT(events().seen<SecretQuestion>(), SizeIs(3));
}

TEST_F(Launching, ATrustedKeyIsRememberedWhereNoFileKeepsIt) {
  start({.hosts = 1}).prepend_config("UserKnownHostsFile /dev/null");
  send(LaunchJob{job("node-a"), LaunchGoal::Plan});
  send(AnswerHostKey{events().await<HostKeyQuestion>().key.host, true});
  EXPECT_FALSE(events().await<JobEnded>().failure);
  send(LaunchJob{job("node-a"), LaunchGoal::Plan});
  EXPECT_FALSE(events().await<JobEnded>().failure);
}

TEST_F(Launching, TheTerminalAsksForAPassphraseAndDoesNotShowIt) {
  start({.hosts = 1});
  lock_identity();
  AtTerminal job(generate() + on("node-a"));
  ASSERT_TRUE(job.shows("Passphrase for the key")) << job.shown();
  job.type("open sesame\n");
  EXPECT_TRUE(job.shows("logits_digest")) << job.shown();
  EXPECT_THAT(job.shown(), Not(HasSubstr("sesame")));
  EXPECT_EQ(job.exit_code(), 0);
  EXPECT_TRUE(job.echoes());
}

TEST_F(Launching, CtrlCAtAPassphraseGivesTheTerminalBack) {
  start();
  lock_identity();
  AtTerminal job(generate() + on(kBoth));
  ASSERT_TRUE(job.shows("Passphrase for the key")) << job.shown();
  job.type("open\x03");
  EXPECT_EQ(job.exit_code(), 128 + SIGINT) << job.shown();
  EXPECT_TRUE(job.echoes());
}

TEST_F(Launching, CtrlCWhileConnectingEndsTheProxy) {
  const fs::path sign = folder().write("proxy-id", "");
  start({.hosts = 1})
      .prepend_config("ProxyCommand " + script("proxy", fmt::format("echo $$ >'{}'; exec sleep 600", sign.string())));
  interrupt(generate() + on("node-a"), [&](const Program&) { return !read_file(sign).empty(); });
  EXPECT_TRUE(eventually([&] { return ::kill(std::stoi(read_file(sign)), 0) != 0; }));  // It is init that reaps it.
}

TEST_F(Launching, CtrlCWhileTheBundleIsCopiedLeavesNoPartOfIt) {
  const fs::path bundles = start({.hosts = 1}).hosts()[0].home / ".cache/lockstep";
  const std::string clogged = script("clogged", R"({ dd bs=4096 count=50 status=none; cat >/dev/null; } | "$@")");
  interrupt(generate() + on("node-a wrapper=" + clogged), says("copying Lockstep"));
  EXPECT_TRUE(eventually([&] { return fs::is_empty(bundles); }));
}

TEST_F(Launching, CtrlCWhileHashingLoadingOrGeneratingLeavesNothingRunning) {
  start({.shared_home = true});
  // A tensor that is skipped, and takes no room on the disk, makes the file too long to hash.
  constexpr uint64_t kPaddingBytes = uint64_t{1} << 40;
  fs::copy(fixture("llama"), folder().path() / "long");
  const std::string weights = read_file(fixture("llama/model.safetensors"));
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, weights.data(), sizeof header_bytes);
  const std::string data = weights.substr(sizeof header_bytes + header_bytes);
  Json tensors = parse_json(weights.substr(sizeof header_bytes, header_bytes), "the header");
  tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = {
      {"dtype", "F32"}, {"shape", {kPaddingBytes / 4}}, {"data_offsets", {data.size(), data.size() + kPaddingBytes}}};
  const fs::path file = folder().write("long/model.safetensors", safetensors(tensors.dump(), data));
  fs::resize_file(file, fs::file_size(file) + kPaddingBytes);
  interrupt(generate() + on(kBoth) + Arguments{"--model", file.parent_path()}, says("hashing model.safetensors"));

  const std::string frozen = script("frozen", "kill -STOP $$");
  interrupt(generate() + on("node-a\nnode-b env=LOCKSTEP_RANK_WRAPPER=" + frozen),
            [&](const Program&) { return tag().nodes("rank").size() == 2; });

  const Arguments endless =
      on_fixture("generate", "llama",
                 "--prompt The --ignore-eos --inject rank=1,step=20,site=logits,fault=stall --stall-grace 1000");
  interrupt(endless + on(kBoth), [](const Program& job) { return !job.out().empty(); });
}

TEST_F(Launching, FoldersThatCannotBeWrittenCostOnlyWarnings) {
  const std::string barred = folder().write("file", "");
  start().prepend_config(fmt::format("StrictHostKeyChecking accept-new\nUserKnownHostsFile {}/known_hosts", barred));
  const ScopedVariable home("HOME", barred);
  const ScopedVariable cache("XDG_CACHE_HOME", barred);
  const ScopedVariable state("XDG_STATE_HOME", barred);
  const Arguments hosts = on(fmt::format("node-a,node-b env=XDG_CACHE_HOME={0} env=HF_HOME={0}", barred));
  EXPECT_THAT(expect_bits_of_one_rank(hosts),
              HasSubstr("node-b: warning: Cannot add the host key of node-b to " + barred));
  const Outcome doctor = run(words("doctor --device cpu") + hosts);
  EXPECT_EQ(doctor.code, 0);
  EXPECT_THAT(doctor.out, HasSubstr("which is full or read-only"));
}

TEST_F(Launching, WhatAHostSaysCannotControlTheTerminal) {
  start({.hosts = 1, .server_config = R"(ForceCommand printf '\033]0;title\007' >&2; exit 3)"});
  for (const Arguments& command : {generate(), words("doctor")}) {
    AtTerminal job(command + on("node-a"));
    EXPECT_TRUE(job.shows(R"(The host said: \x1b]0;title\x07)")) << job.shown();
    EXPECT_EQ(job.exit_code(), 1);
    EXPECT_THAT(job.shown(), Not(HasSubstr("\x1b]")));
  }
}

TEST_F(Launching, AControllerKeepsItsOwnBundleFromBeingSwept) {
  const fs::path node = folder().write("node-0/bin/lockstep-node", "");
  const fs::path bundle = folder().path() / "node-0";
  const auto now = fs::file_time_type::clock::now();
  fs::last_write_time(bundle, now - 40 * 24h);
  const auto controller = start_controller(node, events().sink());
  EXPECT_TRUE(eventually([&] { return fs::last_write_time(bundle) > now - 1h; }));
}

TEST_F(Launching, ASurveyReportsEachHostAndListsFolders) {
  const fs::path home = start().hosts()[0].home;
  cluster().prepend_config("Host node-b\n User nobody-at-all");
  fs::copy(fixture("llama"), home / "tiny");
  fs::create_directories(home / "work");
  fs::create_directories(home / ".cache/huggingface/hub/models--owner--name/refs");
  write_file_atomically(home / ".cache/huggingface/hub/models--owner--name/refs/main", "0");
  JobOptions options = job(kBoth);
  options.model.clear();
  send(LaunchJob{options, LaunchGoal::Survey});
  EXPECT_THAT(events().await<HostSurveyed>().inventory.software, testing::Contains(HasSubstr("glibc")));
  if (events().seen<HostCheck>().empty()) events().await<HostCheck>();
  EXPECT_THAT(events().seen<HostCheck>(), ElementsAre(FieldsAre("node-b", "ssh", CheckOutcome::Failed,
                                                                HasSubstr("refused"), HasSubstr("user name"))));

  send(ListFolder{"node-a", ""});
  const auto listed = events().await<FolderListed>();
  EXPECT_EQ(listed.host, "node-a");
  EXPECT_THAT(listed.entries,
              ElementsAre(FieldsAre("tiny", home / "tiny", true), FieldsAre("work", home / "work", false)));
  EXPECT_THAT(listed.cached_models, ElementsAre(FieldsAre("owner/name", "owner/name", true)));
  for (const ListFolder& bad : {ListFolder{"node-a", "/no/such"}, ListFolder{"node-b", ""}}) {
    send(bad);
    EXPECT_TRUE(events().await<FolderListed>().failure);
  }
  EXPECT_FALSE(stop().failure);
}

}  // namespace
}  // namespace lockstep::test
