#include <condition_variable>
#include <csignal>
#include <future>
#include <map>
#include <thread>

#include "engine/base/hash.h"
#include "engine/base/strings.h"
#include "engine/cluster/bundle/bundle.h"
#include "engine/cluster/bundle/node_channel.h"
#include "engine/cluster/ssh/login_memory.h"
#include "engine/os/files.h"
#include "engine/os/subprocess.h"
#include "tests/support/errors.h"
#include "tests/support/loopback.h"
#include "tests/support/processes.h"
#include "tests/support/scoped.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::StartsWith;

constexpr auto kTimeout = 120s;
constexpr ErrorKind kEnvironment = ErrorKind::Environment;
constexpr const char* kNode = STAND_IN_NODE;

// Keeps what a channel hands over.
class Listener {
 public:
  ChannelHandlers handlers() {
    return {[this](std::string_view bytes) { add(received_, bytes); },
            [this](std::string_view bytes) { add(logged_, bytes); },
            [this](const std::string& reason) { add(closed_, reason); }};
  }

  // What the stand-in says of itself.
  std::map<std::string, std::string> description() {
    const std::string text = await(received_, [&] { return received_.find("\n\n") != std::string::npos; });
    std::map<std::string, std::string> facts;
    for (const std::string_view line : split_at(std::string_view(text).substr(0, text.find("\n\n")), '\n')) {
      facts.emplace(line.substr(0, line.find('=')), line.substr(line.find('=') + 1));
    }
    const std::lock_guard lock(mutex_);
    received_.erase(0, text.find("\n\n") + 2);
    return facts;
  }
  std::string received(size_t size) {
    return await(received_, [&] { return received_.size() >= size; });
  }
  std::string logged() {
    return await(logged_, [&] { return !logged_.empty(); });
  }
  std::string closed() {
    return await(closed_, [&] { return !closed_.empty(); });
  }

 private:
  void add(std::string& text, std::string_view bytes) {
    const std::lock_guard lock(mutex_);
    text += bytes;
    changed_.notify_all();
  }
  std::string await(const std::string& text, const std::function<bool()>& condition) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kTimeout, [&] { return condition() || !closed_.empty(); });
    return text;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string received_;
  std::string logged_;
  std::string closed_;
};

std::vector<fs::path> contents_of(const fs::path& folder) { return {fs::directory_iterator(folder), {}}; }

fs::path bundles_of(const SshHost& host) { return host.home / ".cache/lockstep"; }

std::unique_ptr<NodeChannel> open_here(const fs::path& node, ChannelHandlers handlers) {
  return open_channel({"localhost"}, node, {}, {}, std::move(handlers), {});
}

class Ssh : public testing::Test {
 protected:
  const SshCluster& start(const SshClusterOptions& options = {.hosts = 1}) {
    settings.config_file = cluster.emplace(options).config_file();
    return *cluster;
  }
  std::unique_ptr<NodeChannel> open(Listener& listener, const Host& host = {"node-a"}) {
    return open_channel(host, node, command, settings, listener.handlers(), cancel.get_token());
  }
  std::map<std::string, std::string> visit(const Host& host = {"node-a"}) {
    Listener listener;
    const auto channel = open(listener, host);
    return listener.description();
  }
  auto visiting(const Host& host = {"node-a"}) {
    return [this, host] { visit(host); };
  }
  void expect_login(const Host& host = {"node-a"}) { EXPECT_THAT(visit(host)["pid"], testing::Not(IsEmpty())); }

  // Hosts whose PATH has a script in place of one of their programs.
  const SshCluster& start_with_substitute(const std::string& name, const std::string& script) {
    fs::permissions(scratch.write("bin/" + name, "#!/bin/sh\n" + script), fs::perms::owner_all);
    return start({.hosts = 1, .environment = {{"PATH", (scratch.path() / "bin").string() + ":/usr/bin:/bin"}}});
  }
  void list_host_key(const std::string& key, const std::string& prefix = "") {
    write_file_atomically(cluster->known_hosts_file(),
                          fmt::format("{}[127.0.0.1]:{} {}\n", prefix, cluster->hosts()[0].port, key));
  }
  /// Of every login to node-a so far, where the server logs at the level DEBUG.
  std::vector<std::string> clients() {
    constexpr std::string_view kWords = "remote software version ";
    const std::string log = read_file(cluster->hosts()[0].log);
    std::vector<std::string> names;
    for (size_t at = 0; (at = log.find(kWords, at)) != std::string::npos;) {
      at += kWords.size();
      names.push_back(log.substr(at, log.find('_', at) - at));
    }
    return names;
  }

  /// Logs in with a config that has no key but what `lines` give it, once the client itself has been seen to.
  void expect_login_as_by_ssh(const std::string& lines) {
    settings.config_file = scratch.write(
        "config",
        fmt::format(
            "{}\nHostName 127.0.0.1\nPort {}\nUserKnownHostsFile {}\nIdentityFile /no/key\nIdentityAgent none\n", lines,
            cluster->hosts()[0].port, cluster->known_hosts_file().string()));
    const CommandOutput by_ssh = run_program({"ssh", "-F", settings.config_file.value(), "node-a", "echo in"});
    ASSERT_EQ(by_ssh.out, "in\n") << by_ssh.errors;
    settings.trust_key = [](const UnknownHostKey&) -> bool { throw std::logic_error("asked"); };
    settings.ask_secret = [](const SecretPrompt&) -> std::string { throw std::logic_error("asked"); };
    expect_login();
  }
  std::string host_key() { return last_line(split_at(read_file(cluster->known_hosts_file()), ' ').back()); }

  TempFolder scratch;
  std::optional<SshCluster> cluster;
  fs::path node = kNode;
  BundleCommand command;
  SshSettings settings;
  std::stop_source cancel;
};

class Channel : public Ssh, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() != "Local") start().prepend_config(GetParam() == "OpenSsh" ? "AddressFamily inet" : "");
    channel = GetParam() != "Local" ? open(relay) : open_here(kNode, relay.handlers());
    facts = relay.description();
  }

  Listener relay;
  std::unique_ptr<NodeChannel> channel;
  std::map<std::string, std::string> facts;
};
INSTANTIATE_TEST_SUITE_P(Each, Channel, testing::Values("Local", "Libssh", "OpenSsh"),
                         [](const auto& test) { return test.param; });

TEST_P(Channel, StartsTheRelayOutsideOurProcessGroup) {
  EXPECT_NE(facts["group"], std::to_string(::getpgrp()));
  EXPECT_TRUE(read_file(facts["LOCKSTEP_NODE_PROGRAM"]) == read_file(kNode));
  EXPECT_EQ(facts["LOCKSTEP_NODE_LOADER"], "");
  EXPECT_EQ(channel->address(), "127.0.0.1");
}

TEST_P(Channel, CarriesManyRoundTrips) {
  for (size_t count = 1; count <= 500; ++count) {
    channel->write("x");
    ASSERT_THAT(relay.received(count), SizeIs(count));
  }
}

TEST_P(Channel, CarriesMoreThanAnyBufferHoldsInBothDirections) {
  std::string sent;
  for (uint64_t piece = 0; sent.size() < size_t{12} << 20; ++piece) {
    const std::string bytes(1 + mix64(piece) % 100'000, static_cast<char>(piece));
    channel->write(bytes);
    sent += bytes;
  }
  EXPECT_TRUE(relay.received(sent.size()) == sent);
}

TEST_P(Channel, DestructionSendsWhatIsQueuedAndEndsTheInput) {
  channel->write("last words");
  channel.reset();
  const std::string expected = "last words<end of input>";
  EXPECT_EQ(relay.received(expected.size()), expected);
}

TEST_P(Channel, SaysWhyTheRelayEndedAndSurvivesLaterWrites) {
  channel->write("fail" + std::string(size_t{4} << 20, '!'));
  EXPECT_EQ(relay.closed(), "lockstep-node exited with code 7 (last message: out of patience)");
  EXPECT_EQ(relay.logged(), "out of patience\n");
  channel->write("anyone there?");
}

TEST_P(Channel, NoticesAKilledRelay) {
  ::kill(std::stoi(facts["pid"]), SIGKILL);
  // OpenSSH's client has one exit code for a remote signal and a lost connection.
  EXPECT_THAT(relay.closed(),
              StartsWith(GetParam() == "OpenSsh" ? "lockstep-node was cut off" : "lockstep-node was ended by "));
}

TEST(LocalChannel, KillsARelayThatWillNotEnd) {
  Listener relay;
  auto channel = open_here(kNode, relay.handlers());
  const int id = std::stoi(relay.description()["pid"]);
  channel->write("freeze");
  relay.received(6);
  channel.reset();
  EXPECT_NE(::kill(id, 0), 0);
}

TEST(LocalChannel, NamesAMissingProgram) {
  EXPECT_THAT([] { open_here("/no/such/node", {}); }, FailsWith(kEnvironment, "/no/such/node: No such file"));
}

TEST_F(Ssh, CopiesTheBundleOnceAndRunsFromIt) {
  const fs::path bundles = bundles_of(start().hosts()[0]);
  std::vector<std::pair<int64_t, int64_t>> progress;
  settings.copying = [&](int64_t done, int64_t total) { progress.emplace_back(done, total); };
  auto facts = visit();
  ASSERT_THAT(contents_of(bundles), SizeIs(1));
  const fs::path bundle = contents_of(bundles)[0];
  EXPECT_EQ(facts["LOCKSTEP_NODE_PROGRAM"], bundle / "bin/lockstep-node");
  EXPECT_THAT(facts["libstdc++"], StartsWith(bundle));
  EXPECT_THAT(contents_of(bundle / "glibc"), IsEmpty());
  ASSERT_GT(progress.size(), 1);
  EXPECT_EQ(progress.back().first, progress.back().second);

  progress.clear();
  expect_login();
  EXPECT_THAT(progress, IsEmpty());

  fs::remove(bundle / "lib/libstdc++.so.6");
  EXPECT_THAT(visit()["libstdc++"], StartsWith(bundle));
}

TEST_F(Ssh, AnotherBuildGetsAnotherBundleAndOldOnesGo) {
  const fs::path bundles = bundles_of(start().hosts()[0]);
  const fs::path first = fs::path(visit()["LOCKSTEP_NODE_PROGRAM"]).parent_path().parent_path();
  fs::create_directories(bundles / "node-old/bin");
  fs::last_write_time(bundles / "node-old", fs::file_time_type::clock::now() - 40 * 24h);

  node = scratch.write("a build/bin/lockstep-node", read_file(kNode));
  scratch.write("a build/lib/liblockstep-cuda12.so", read_file(first / "lib/libstdc++.so.6"));
  fs::permissions(node, fs::perms::owner_all);
  const fs::path second = fs::path(visit()["LOCKSTEP_NODE_PROGRAM"]).parent_path().parent_path();
  EXPECT_THAT(contents_of(bundles), testing::UnorderedElementsAre(first, second));
  EXPECT_TRUE(fs::exists(second / "lib/liblockstep-cuda12.so"));
}

TEST_F(Ssh, HostsThatShareAHomeCopyAtTheSameTime) {
  start({.hosts = 4, .shared_home = true});
  std::vector<std::future<void>> visits;
  for (const SshHost& host : cluster->hosts()) {
    visits.push_back(std::async(std::launch::async, [&] { expect_login({host.alias}); }));
  }
  for (auto& done : visits) done.get();
  EXPECT_THAT(contents_of(bundles_of(cluster->hosts()[0])), SizeIs(1));
}

TEST_F(Ssh, AnOlderGlibcGetsOurLoader) {
  const fs::path bundles = bundles_of(start_with_substitute("getconf", "echo glibc 2.28").hosts()[0]);
  auto facts = visit();
  const std::string bundle = contents_of(bundles).at(0);
  EXPECT_EQ(facts["libc"], bundle + "/glibc/libc.so.6");
  EXPECT_THAT(facts["LOCKSTEP_NODE_LOADER"], StartsWith(bundle + "/glibc/ld-"));
  EXPECT_EQ(facts["LOCKSTEP_NODE_LIBRARY_PATH"], bundle + "/glibc:" + bundle + "/lib");
  EXPECT_EQ(facts["LOCKSTEP_NODE_PROGRAM"], bundle + "/bin/lockstep-node");
}

TEST_F(Ssh, EitherProgramGetsItsArgumentsUntouchedAndTheBundleCanTravelOn) {
  start({.hosts = 2});
  node = scratch.write("build/bin/lockstep-node", read_file(kNode));
  fs::copy_file(kNode, scratch.path() / "build/bin/lockstep");
  fs::permissions(node, fs::perms::owner_all);
  command = {"lockstep", {"", "a b", "it's $HOME `id` *", "two\nlines\n", R"(\n \c %s \)", "-n", "é."}};
  std::string expected = "/bin/lockstep>";
  for (const std::string& argument : command.arguments) expected += "<" + argument + ">";

  std::vector<fs::path> bundles;
  for (const SshHost& host : cluster->hosts()) {
    Listener program;
    const auto channel = open(program, {host.alias});
    EXPECT_EQ(program.closed(), "lockstep exited with code 0");
    EXPECT_THAT(program.received(1), EndsWith(expected));
    bundles.push_back(contents_of(bundles_of(host)).at(0));
    node = bundles.back() / "bin/lockstep-node";
  }
  EXPECT_EQ(bundles[0].filename(), bundles[1].filename());
}

TEST_F(Ssh, AWrapperCarriesTheBundleAloneOrAfterSsh) {
  start();
  for (const bool ssh : {true, false}) {
    const fs::path cache = scratch.path() / (ssh ? "inner one" : "inner two");
    auto facts = visit(
        {.name = "node-a", .wrapper = {"env", "XDG_CACHE_HOME=" + cache.string(), "NOTE=$(id); it's *"}, .ssh = ssh});
    EXPECT_THAT(facts["LOCKSTEP_NODE_PROGRAM"], StartsWith(cache));
    EXPECT_EQ(facts["NOTE"], "$(id); it's *");
    EXPECT_THAT(visiting({.name = "node-a", .wrapper = {"no-such-wrapper"}, .ssh = ssh}),
                FailsWith(kEnvironment, "wrapper no-such-wrapper"));
    EXPECT_THAT(visiting({.name = "node-a", .wrapper = {"sh", "-c", "echo No such container >&2"}, .ssh = ssh}),
                FailsWith(kEnvironment, "The host said: No such container"));
  }
  EXPECT_FALSE(fs::exists(bundles_of(cluster->hosts()[0])));
}

TEST_F(Ssh, ReachesHostsInNamespaces) {
  start({.hosts = 2, .namespaces = true});
  Listener relay;
  EXPECT_EQ(open(relay, {"node-b"})->address(), cluster->hosts()[1].address);
  if (cluster->network() == nullptr) GTEST_SKIP() << "Cutting a link takes network namespaces.";
  cluster->prepend_config("Host node-a\n ConnectTimeout 1");
  cluster->network()->cut(NamespaceNetwork::kController, 0);
  EXPECT_THAT(visiting(), FailsWith(kEnvironment, "no answer within 1 s"));
  cluster->network()->restore();
  cluster->prepend_config("Host node-a\n ConnectTimeout 120");
  cluster->network()->block_new_connections(NamespaceNetwork::kController, 0);
  expect_login();
}

TEST_F(Ssh, AnotherProcessorIsNamed) {
  start_with_substitute("uname", "echo Linux vax");
  EXPECT_THAT(visiting(), FailsWith(kEnvironment, "Cannot start Lockstep on node-a: it is Linux vax, and this build"));
}

TEST_F(Ssh, AGreetingGoesToTheLogAndOddFoldersWork) {
  const fs::path cache = scratch.path() / "it's my $HOME";
  start({.hosts = 1,
         .environment = {{"XDG_CACHE_HOME", cache}, {"NOTE", R"(8(x3) {"a": 1})"}},
         .server_config = R"(ForceCommand printf 'Welcome, no newline'; exec /bin/sh -c "$SSH_ORIGINAL_COMMAND")"});
  Listener relay;
  const auto channel = open(relay);
  auto facts = relay.description();
  EXPECT_THAT(facts["LOCKSTEP_NODE_PROGRAM"], StartsWith(cache));
  EXPECT_EQ(facts["NOTE"], R"(8(x3) {"a": 1})");
  EXPECT_TRUE(facts.contains("pid"));
  EXPECT_EQ(relay.logged(), "Welcome, no newline\n");
}

TEST_F(Ssh, ACacheThatCannotBeWrittenIsNamed) {
  const fs::path file = scratch.write("file", "");
  start({.hosts = 1, .environment = {{"XDG_CACHE_HOME", file}}});
  EXPECT_THAT(visiting(), FailsWith(kEnvironment, "cannot write to " + file.string() + "/lockstep. Make room"));
}

TEST_F(Ssh, ADiskThatFillsDuringTheCopyIsNamedAndLeftClean) {
  const fs::path bundles = bundles_of(start().hosts()[0]);
  EXPECT_THAT(visiting({.name = "node-a", .wrapper = {"prlimit", "--fsize=100000"}}),
              FailsWith(kEnvironment, "cannot write to " + bundles.string() + ". Make room"));
  EXPECT_THAT(contents_of(bundles), IsEmpty());
  expect_login();
}

TEST(Bundle, OpensWholeFromItsManifest) {
  const TempFolder cache;
  const std::string manifest = read_file(fixture("../cluster/manifest-1"));
  cache.write("node-0/manifest", manifest);
  std::string content;
  for (const std::string_view path :
       split_at(trim_blanks(std::string_view(manifest).substr(manifest.find('\n'))), '\n')) {
    cache.write(fmt::format("node-0/{}", path), path);
    content += path;
  }
  const auto bundle = load_bundle(cache.path() / "node-0/bin/lockstep-node", Cancellation());
  EXPECT_EQ(bundle->content, content + manifest);
  EXPECT_EQ(bundle->glibc, 2036);
  EXPECT_EQ(bundle->loader, "glibc/ld-linux-x86-64.so.2");
}

TEST_F(Ssh, FewerThanTenLoginsPassThroughAProxyAtOnce) {
  fs::create_directory(scratch.path() / "inside");
  const fs::path proxy =
      scratch.write("proxy", R"(cd "${0%/*}"; touch inside/$$; sleep 0.5; ls inside | wc -l >>counts; rm inside/$$)");
  settings.config_file = scratch.write("config", "ProxyCommand /bin/sh " + proxy.string());
  std::vector<std::jthread> logins(20);
  for (std::jthread& login : logins)
    login = std::jthread([&] { EXPECT_THAT(visiting(), FailsWith(kEnvironment, "proxy")); });
  logins.clear();
  const std::string counts = read_file(scratch.path() / "counts");
  EXPECT_THAT(split_at(trim_blanks(counts), '\n'), AllOf(SizeIs(20), testing::Each(SizeIs(1))));
}

TEST_F(Ssh, APatternDoesNotVouchForAHostThatItExcepts) {
  start();
  const std::string key = "ssh-ed25519 " + host_key();
  list_host_key(key, "*,!127.0.0.1,!");
  EXPECT_THAT(visiting(), FailsWith(kEnvironment, "is not known"));
  list_host_key(key, "!other,");
  expect_login();
}

TEST_F(Ssh, ALoginShellThatEndsIsQuoted) {
  start({.hosts = 1, .server_config = "ForceCommand echo This account is closed.; exit 1"});
  EXPECT_THAT(visiting(), FailsWith(kEnvironment, "exited with code 1. The host said: This account is closed."));
}

TEST_F(Ssh, SurvivesRekeying) {
  start({.hosts = 1, .server_config = "RekeyLimit 256K"});
  Listener relay;
  const auto channel = open(relay);
  relay.description();
  const std::string bytes(size_t{4} << 20, 'r');
  channel->write(bytes);
  EXPECT_TRUE(relay.received(bytes.size()) == bytes);
}

TEST_F(Ssh, ThePortOfTheHostfileWins) {
  start({.hosts = 2});
  EXPECT_THAT(visit({.name = "node-a", .port = cluster->hosts()[1].port})["LOCKSTEP_NODE_PROGRAM"],
              StartsWith(cluster->hosts()[1].home));
}

TEST_F(Ssh, ReachesAnAliasBehindJumpHosts) {
  const SshHost far = start({.hosts = 3}).hosts()[2];
  cluster->prepend_config(fmt::format("Host far_gpu\n HostName 127.0.0.1\n Port {}\n ProxyJump node-a,node-b:{}",
                                      far.port, cluster->hosts()[1].port));
  EXPECT_THAT(visit({"far_gpu"})["LOCKSTEP_NODE_PROGRAM"], StartsWith(far.home));
  for (const SshHost& host : cluster->hosts()) EXPECT_THAT(read_file(host.log), HasSubstr("Accepted publickey"));
}

TEST_F(Ssh, NoticesALostConnection) {
  start({.hosts = 2});
  const fs::path proxy = scratch.write("proxy", "echo $$ >\"$0.pid\"; exec ssh \"$@\"");
  cluster->prepend_config(fmt::format("Host node-b\n ProxyCommand sh {} -F {} -W %h:%p node-a", proxy.string(),
                                      cluster->config_file().string()));
  Listener relay;
  const auto channel = open(relay, {"node-b"});
  relay.description();
  ::kill(std::stoi(read_file(proxy.string() + ".pid")), SIGKILL);
  EXPECT_THAT(relay.closed(), HasSubstr("the SSH connection was lost"));
}

TEST_F(Ssh, AFailingJumpHostIsQuoted) {
  const LoopbackPort closed(false);
  start().prepend_config(fmt::format("Host node-a\n ProxyJump 127.0.0.1:{}", closed.port));
  EXPECT_THAT(visiting(), AllOf(FailsWith(kEnvironment, "node-a through its jump host"),
                                FailsWith(kEnvironment, "Connection refused")));
}

TEST_F(Ssh, AsksForTheOpenSshClient) {
  start();
  fs::create_symlink(find_in_path("ldd").value(), scratch.path() / "ldd");
  const ScopedVariable path("PATH", scratch.path());
  EXPECT_THAT(visiting(), FailsWith(kEnvironment, "Install OpenSSH's client"));
}

TEST_F(Ssh, AnUnknownKeyIsRefusedOrAskedAboutOnce) {
  start();
  const std::string listing = run_program({"ssh-keygen", "-l", "-f", cluster->known_hosts_file()}).out;
  const std::string fingerprint(split_at(listing, ' ').at(1));
  write_file_atomically(cluster->known_hosts_file(), "# no final newline");
  EXPECT_THAT(visiting(),
              AllOf(FailsWith(kEnvironment, fingerprint), FailsWith(kEnvironment, "node-a' once and accept")));

  std::vector<std::string> questions;
  settings.trust_key = [&](const UnknownHostKey& key) {
    questions.push_back(key.host + " " + key.key_type + " " + key.fingerprint);
    return questions.size() > 1;
  };
  EXPECT_THAT(visiting(), FailsWith(kEnvironment, "is not known"));
  expect_login();
  expect_login();
  EXPECT_THAT(questions, AllOf(SizeIs(2), testing::Each("node-a ED25519 " + fingerprint)));
  EXPECT_EQ(run_program({"ssh", "-F", cluster->config_file(), "node-a", "echo known"}).out, "known\n");
}

TEST_F(Ssh, TheConfigDecidesAboutNewKeys) {
  start();
  settings.trust_key = [](const UnknownHostKey&) -> bool { throw std::logic_error("asked"); };
  const std::string listed = read_file(cluster->known_hosts_file());
  for (const std::string policy : {"no", "accept-new"}) {
    fs::remove(cluster->known_hosts_file());
    cluster->prepend_config("StrictHostKeyChecking " + policy);
    expect_login();
    EXPECT_EQ(read_file(cluster->known_hosts_file()), listed);
  }
  fs::remove(cluster->known_hosts_file());
  cluster->prepend_config("StrictHostKeyChecking yes");
  EXPECT_THAT(visiting(), FailsWith(kEnvironment, "you have requested strict checking"));
}

TEST_F(Ssh, AChangedOrRevokedKeyIsAlwaysRefused) {
  start().prepend_config("StrictHostKeyChecking no");
  settings.trust_key = [](const UnknownHostKey&) { return true; };
  list_host_key("ssh-ed25519 " + host_key(), "@revoked ");
  EXPECT_THAT(visiting(), FailsWith(kEnvironment, "revoked"));
  for (const std::string type : {"ed25519", "ecdsa"}) {
    list_host_key(generate_ssh_key(scratch.path() / type, type));
    EXPECT_THAT(visiting(), AllOf(FailsWith(kEnvironment, "has changed"), FailsWith(kEnvironment, "ssh-keygen -f")));
  }
}

TEST_F(Ssh, AsksForTheKindOfKeyThatIsKnownEvenIfHashed) {
  const std::string key = generate_ssh_key(scratch.path() / "key", "ecdsa");
  start({.hosts = 1, .server_config = "HostKey " + (scratch.path() / "key").string()});
  list_host_key(key);
  run_program({"ssh-keygen", "-H", "-f", cluster->known_hosts_file()});
  ASSERT_THAT(read_file(cluster->known_hosts_file()), StartsWith("|1|"));
  expect_login();
}

TEST_F(Ssh, AKeyWithAPassphraseNeedsTheAgent) {
  const fs::path socket = scratch.path() / "agent";
  start().prepend_config("IdentityAgent " + socket.string());
  const Subprocess agent({"ssh-agent", "-D", "-a", socket});
  const fs::path unlocked = scratch.path() / "unlocked";
  fs::copy_file(cluster->identity_file(), unlocked);
  run_program({"ssh-keygen", "-p", "-a", "1", "-N", "a passphrase", "-f", cluster->identity_file()});
  EXPECT_THAT(visiting(), FailsWith(kEnvironment, "run 'ssh-add " + cluster->identity_file().string()));

  ASSERT_TRUE(eventually([&] {
    return run_program({"env", "SSH_AUTH_SOCK=" + socket.string(), "ssh-add", unlocked}).ending.value().succeeded;
  }));
  expect_login();
}

TEST_F(Ssh, LibsshMakesAPlainLoginAndIsNotTriedAgainWhereItFailed) {
  start({.hosts = 1, .server_config = "LogLevel DEBUG"})
      .prepend_config("SendEnv LANG\nHashKnownHosts yes\nGSSAPIAuthentication yes\nServerAliveInterval 30");
  expect_login();
  EXPECT_THAT(clients(), testing::ElementsAre("libssh"));

  run_program({"ssh-keygen", "-p", "-a", "1", "-N", "sesame", "-f", cluster->identity_file()});
  settings.memory = std::make_shared<LoginMemory>();
  settings.ask_secret = [](const SecretPrompt&) { return "sesame"; };
  expect_login();
  expect_login();
  EXPECT_THAT(clients(), testing::ElementsAre("libssh", "libssh", "OpenSSH", "OpenSSH"));
}

TEST_F(Ssh, IdentitiesOnlyPicksOneKeyOfAnAgentThatHoldsNine) {
  start();
  const fs::path socket = scratch.path() / "agent";
  const Subprocess agent({"ssh-agent", "-D", "-a", socket});
  std::vector<std::string> add{"env", "SSH_AUTH_SOCK=" + socket.string(), "ssh-add"};
  for (int other = 0; other < 8; ++other) generate_ssh_key(add.emplace_back(scratch.path() / std::to_string(other)));
  add.push_back(cluster->identity_file());
  ASSERT_TRUE(eventually([&] { return run_program(add).ending.value().succeeded; }));
  fs::remove(cluster->identity_file());
  expect_login_as_by_ssh(fmt::format("IdentityAgent {}\nIdentitiesOnly yes\nIdentityFile {}.pub", socket.string(),
                                     cluster->identity_file().string()));
}

TEST_F(Ssh, TheTokensAndVariablesOfTheConfigAreExpanded) {
  start();
  const ScopedVariable home("HOME", scratch.path());
  fs::copy_file(cluster->identity_file(), scratch.path() / "key");
  expect_login_as_by_ssh("IdentityFile ${HOME}/key");

  const std::string printed =
      run_program({"ssh", "-G", "-F", settings.config_file.value(), "-o", "ControlPath=/%C-%L", "node-a"}).out;
  const size_t name = printed.find("controlpath /") + sizeof "controlpath ";
  fs::rename(scratch.path() / "key", scratch.path() / printed.substr(name, printed.find('\n', name) - name));
  expect_login_as_by_ssh(fmt::format("IdentityFile {}/%C-%L", scratch.path().string()));
}

TEST_F(Ssh, TheAlgorithmsOfTheConfigAndOfTheServerAreHeeded) {
  const std::string key = generate_ssh_key(scratch.path() / "key", "rsa");
  start({.hosts = 1, .server_config = "HostKeyAlgorithms ssh-rsa\nHostKey " + (scratch.path() / "key").string()});
  list_host_key(key);
  EXPECT_THAT(visiting(), FailsWith(kEnvironment, "no matching host key type"));
  expect_login_as_by_ssh("HostKeyAlgorithms +ssh-rsa\nIdentityFile " + cluster->identity_file().string());

  start({.hosts = 1, .server_config = "MACs umac-128-etm@openssh.com\nCiphers aes128-ctr"});  // libssh has no UMAC.
  expect_login_as_by_ssh("IdentityFile " + cluster->identity_file().string());
  start().prepend_config("HostKeyAlgorithms ecdsa-sha2-nistp256");
  EXPECT_THAT(visiting(), FailsWith(kEnvironment, "no matching host key type"));
}

TEST_F(Ssh, CertificatesVouchForUsersAndHosts) {
  const auto file = [&](const char* name) { return (scratch.path() / name).string(); };
  const std::string authority = generate_ssh_key(file("authority"));
  const std::string plain_host_key = generate_ssh_key(file("host"), "ecdsa");
  generate_ssh_key(file("user"));
  run_program({"ssh-keygen", "-s", file("authority"), "-I", "a", "-h", "-n", "127.0.0.1", file("host.pub")});
  run_program({"ssh-keygen", "-s", file("authority"), "-I", "ann", "-n", last_line(run_program({"id", "-un"}).out),
               file("user.pub")});
  start({.hosts = 1,
         .server_config = fmt::format("HostKey {}\nHostCertificate {}\nTrustedUserCAKeys {}", file("host"),
                                      file("host-cert.pub"), file("authority.pub"))});
  list_host_key(plain_host_key);
  expect_login_as_by_ssh("IdentityFile " + file("user"));
  fs::rename(file("user-cert.pub"), file("issued"));
  expect_login_as_by_ssh(fmt::format("IdentityFile {}\nCertificateFile {}", file("user"), file("issued")));
  list_host_key(authority, "@cert-authority ");
  expect_login_as_by_ssh("IdentityFile " + cluster->identity_file().string());
}

TEST_F(Ssh, AJumpHostMayAskAndDoesSoOnceForAllHostsBehindIt) {
  start({.hosts = 3}).prepend_config("Host node-b node-c\n ProxyJump node-a");
  const std::string known = read_file(cluster->known_hosts_file());
  write_file_atomically(cluster->known_hosts_file(), known.substr(known.find('\n') + 1));
  run_program({"ssh-keygen", "-p", "-a", "1", "-N", "it's $ecret", "-f", cluster->identity_file()});
  EXPECT_THAT(visiting({"node-b"}), FailsWith(kEnvironment, "The host key of a jump host of node-b is not known"));

  std::mutex mutex;
  std::vector<std::string> questions;
  settings.memory = std::make_shared<LoginMemory>();
  settings.ask_secret = [&](const SecretPrompt& prompt) {
    const std::lock_guard lock(mutex);
    questions.push_back(prompt.text + (prompt.retry ? " [again]" : ""));
    return prompt.echo ? "yes" : prompt.retry ? "it's $ecret" : "typo";
  };
  auto other = std::async(std::launch::async, [&] { expect_login({"node-b"}); });
  expect_login({"node-c"});
  other.get();
  const std::string passphrase = "Passphrase for the key " + cluster->identity_file().string();
  EXPECT_THAT(questions, testing::ElementsAre(HasSubstr("SHA256:"), passphrase, passphrase + " [again]"));
}

TEST_F(Ssh, WhatTheConfigSetsUpForInteractiveLoginsStaysOutOfAChannel) {
  const LoopbackPort taken(true);
  const fs::path sockets = scratch.path() / "sockets";
  fs::create_directory(sockets);
  start({.hosts = 2})
      .prepend_config(fmt::format("ControlMaster auto\nControlPath {0}/%p\nHost node-b\nProxyJump node-a\nRequestTTY "
                                  "force\nRemoteCommand tmux\n"
                                  "PermitLocalCommand yes\nLocalCommand touch {0}/ran\nExitOnForwardFailure "
                                  "yes\nLocalForward 127.0.0.1:{1} 127.0.0.1:{1}",
                                  sockets.string(), taken.port));
  Listener relay;
  const auto channel = open(relay, {"node-b"});
  EXPECT_TRUE(relay.description().contains("pid"));
  channel->write("\r\n~.\x03");
  EXPECT_EQ(relay.received(5), "\r\n~.\x03");
  EXPECT_THAT(contents_of(sockets), IsEmpty());
}

TEST_F(Ssh, AConfigsNameStaysTextOnTheWayToAJumpHost) {
  start({.hosts = 2}).prepend_config("Host node-b\n ProxyJump node-a");
  settings.config_file = scratch.write("it's $HOME `id` 100%", read_file(cluster->config_file()));
  expect_login({"node-b"});
}

TEST_F(Ssh, FailuresNameTheHostAndTheCause) {
  start();
  const LoopbackPort closed(false);
  const LoopbackPort silent(true);
  EXPECT_THAT(visiting({.name = "node-a", .user = "no-such-user"}),
              FailsWith(kEnvironment,
                        "node-a refused the login of user no-such-user: no-such-user@127.0.0.1: Permission denied "
                        "(publickey). Check"));
  EXPECT_THAT(
      visiting({.name = "node-a", .port = closed.port}),
      FailsWith(kEnvironment, fmt::format("node-a (127.0.0.1, port {}): the connection was refused", closed.port)));
  // The resolver turns down an empty label without asking any server.
  EXPECT_THAT(visiting({"no..such"}), FailsWith(kEnvironment, "no..such (port 22): the name is not known"));
  EXPECT_THAT(visiting({"-v"}), FailsWith(ErrorKind::BadInput, "is not a host name"));
  cluster->prepend_config("ConnectTimeout 1");
  EXPECT_THAT(visiting({.name = "node-a", .port = silent.port}), FailsWith(kEnvironment, "no SSH handshake"));
  cluster->prepend_config("Prot 22");
  EXPECT_THAT(visiting(), FailsWith(ErrorKind::BadInput, "line 1"));
  settings.config_file = scratch.path() / "missing";
  EXPECT_THAT(visiting(), FailsWith(ErrorKind::BadInput, "missing: No such file"));
}

TEST_F(Ssh, CancelEndsAHandshakeThatHangs) {
  start().prepend_config("ConnectTimeout 100000");
  const LoopbackPort silent(true);
  const std::jthread canceller([&] {
    std::array<pollfd, 1> caller{{{silent.socket.get(), POLLIN}}};
    poll_until(caller, deadline_in(kTimeout));
    cancel.request_stop();
  });
  EXPECT_THAT(visiting({.name = "node-a", .port = silent.port}), FailsWith(kEnvironment, "cancelled"));
}

TEST_F(Ssh, CancelEndsALoginShellThatHangs) {
  const fs::path sign = scratch.path() / "started";
  start({.hosts = 1, .server_config = "ForceCommand cat >" + sign.string()});
  const std::jthread canceller([&] {
    eventually([&] { return fs::exists(sign); });
    cancel.request_stop();
  });
  EXPECT_THAT(visiting(), FailsWith(kEnvironment, "cancelled"));
}

TEST_F(Ssh, ACancelledCopyLeavesNothingOnEitherSide) {
  const fs::path bundles = bundles_of(start().hosts()[0]);
  const size_t descriptors = contents_of("/proc/self/fd").size();
  settings.copying = [&](int64_t done, int64_t) {
    if (done > 0) cancel.request_stop();
  };
  EXPECT_THAT(visiting(), FailsWith(kEnvironment, "cancelled"));
  EXPECT_TRUE(eventually([&] { return contents_of(bundles).empty(); }));

  cancel = {};
  settings.copying = nullptr;
  EXPECT_THAT(visit()["LOCKSTEP_NODE_PROGRAM"], EndsWith("/bin/lockstep-node"));
  EXPECT_TRUE(eventually([&] { return contents_of("/proc/self/fd").size() <= descriptors; }));
}

}  // namespace
}  // namespace lockstep::test
