#include <csignal>
#include <map>

#include "engine/os/files.h"
#include "tests/job/launch/cluster_test.h"

namespace lockstep::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

// The leader's host is behind a proxy. Freezing that is a network that has dropped this connection for good.
class Reconnect : public ClusterTest {
 protected:
  void launch(double grace_seconds) {
    start();
    const std::string proxy = folder().write("proxy", R"([ ! -e "$0.down" ] && echo $$ >"$0.pid" && exec ssh "$@")");
    cluster().prepend_config(
        fmt::format("Host node-b\n ProxyCommand sh {} -F {} -W %h:%p node-a", proxy, cluster().config_file().string()));
    JobOptions options = job("node-a\nnode-b");
    options.plan.stages = 2;
    options.reconnect_seconds = grace_seconds;
    send(LaunchJob{options});
    events().await<JobReady>();
  }

  int freeze_proxy() const {
    const int proxy = std::stoi(read_file(folder().path() / "proxy.pid"));
    ::kill(proxy, SIGSTOP);
    return proxy;
  }

  static Request request(RequestId id, int sequences) {
    return {id,
            "The ferry",
            {.max_new_tokens = 200, .temperature = 1, .seed = 7, .sequences = sequences, .ignore_eos = true}};
  }

  void await_log(const std::string& start) {
    events().await<LogLine>([&](const LogLine& line) { return line.text.starts_with(start); });
  }
};

TEST_F(Reconnect, NoTokenOrRequestIsLostOrRepeated) {
  launch(1000);
  const int leader = tag().node("rank 1");
  send(request(1, 4));
  events().await<TokenGenerated>();
  for (const RequestId id : {2, 3}) {
    freeze_proxy();
    send(request(id, 1));
    await_log("Reconnected");
    events().await<SequenceFinished>([&](const SequenceFinished& result) { return result.request == id; });
  }
  while (events().seen<SequenceFinished>().size() < 6) events().await<SequenceFinished>();

  std::map<std::pair<RequestId, int>, std::vector<TokenId>> streamed;
  for (const auto& token : events().seen<TokenGenerated>())
    streamed[{token.request, token.sequence}].push_back(token.token.value().token);
  for (const auto& result : events().seen<SequenceFinished>())
    EXPECT_EQ((streamed[{result.request, result.sequence}]), result.tokens);
  EXPECT_EQ(tag().node("rank 1"), leader);
  EXPECT_TRUE(eventually([&] { return tag().nodes("relay").size() == 2; })) << "The former relays have ended.";
  EXPECT_EQ(stop().ended_ranks, 2);
}

TEST_F(Reconnect, TheOldConnectionServesIfItComesBackFirst) {
  launch(1000);
  folder().write("proxy.down", "");
  const int proxy = freeze_proxy();
  send(request(1, 1));
  await_log("Reconnecting: ");
  ::kill(proxy, SIGCONT);
  EXPECT_THAT(events().await<SequenceFinished>().tokens, SizeIs(200));
  EXPECT_THAT(stop().unreachable_hosts, IsEmpty());
}

TEST_F(Reconnect, ARelayThatCannotFindTheAgentDoesNotEndTheJob) {
  if (!NamespaceNetwork::allowed()) GTEST_SKIP() << "Network namespaces are not allowed here.";
  start({.hosts = 1});
  // As `docker run` does, the wrapper lands somewhere else the second time.
  const std::string wrapper =
      folder().write("wrapper", R"([ -e "$0.used" ] && exec unshare --net "$@"; : >"$0.used"; exec "$@")");
  send(LaunchJob{job(fmt::format("node-a wrapper='sh {}'", wrapper))});
  events().await<JobReady>();
  const int relay = tag().node("relay");
  ::kill(relay, SIGSTOP);
  send(request(1, 1));
  await_log("The job's agent is no longer running");
  ::kill(relay, SIGCONT);
  EXPECT_THAT(events().await<SequenceFinished>().tokens, SizeIs(200));
  EXPECT_THAT(stop().unreachable_hosts, IsEmpty());
}

TEST_F(Reconnect, AfterTheGraceTheRanksEndByThemselvesAndTheHostIsReported) {
  launch(1);
  folder().write("proxy.down", "");
  freeze_proxy();
  EXPECT_TRUE(eventually([&] { return tag().nodes("rank 1").empty(); }));
  const auto change = events().await<JobStatus>([](const JobStatus& each) { return each.failed(); });
  EXPECT_EQ(change.verdict.value().kind, VerdictKind::Unreachable);
  EXPECT_THAT(stop().unreachable_hosts, ElementsAre("node-b"));
}

}  // namespace
}  // namespace lockstep::test
