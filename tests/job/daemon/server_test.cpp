#include "engine/job/daemon/server.h"

#include <array>
#include <csignal>
#include <map>
#include <thread>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>

#include "engine/base/queue.h"
#include "engine/cluster/agent/connection.h"
#include "engine/job/daemon/job_entry.h"
#include "engine/job/daemon/job_record.h"
#include "engine/job/daemon/local_jobs.h"
#include "engine/job/daemon/messages.h"
#include "engine/os/files.h"
#include "engine/os/private_socket.h"
#include "engine/os/waiting.h"
#include "engine/serving/request_ids.h"
#include "tests/job/daemon/jobs_fixture.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

/// Reads messages until one is wanted. False if the stream ends first.
bool read_until(Connection& connection, const std::function<bool(const FromController&)>& wanted) {
  bool found = false;
  for (const Deadline deadline = deadline_in(2min); !found && connection.open() && !has_passed(deadline);) {
    std::array watched{connection.interest()};
    poll_until(watched, deadline);
    for (const std::string& frame : connection.exchange()) found = wanted(decode<FromController>(frame)) || found;
  }
  return found;
}

template <typename Wanted>
bool is(const FromController& message) {
  return std::holds_alternative<Wanted>(message);
}

const LogLine* log_line(const FromController& message) {
  return is<Event>(message) ? std::get_if<LogLine>(&std::get<Event>(message)) : nullptr;
}

/// A server in this process, over a controller that only does what the test says.
class ScriptedServer {
 public:
  ScriptedServer() {
    StreamEnds ends = make_socket_pair();
    owner_.emplace(std::move(ends.near));
    thread_ = std::jthread([this, socket = std::move(ends.far)]() mutable {
      run_job_server(
          fresh_job_id(), std::move(socket),
          [this](EventSink sink) {
            sink_ = std::move(sink);
            return std::make_unique<Stub>(*this);
          },
          Shutdown::No);
    });
    owner_->send(encode<ToController>(Command(LaunchJob{})));
    read_until(*owner_, [this](const FromController& message) {
      if (is<JobSummary>(message)) id_ = std::get<JobSummary>(message).id;
      return is<JobSummary>(message);
    });
  }

  ~ScriptedServer() { owner_.reset(); }

  Connection& owner() { return *owner_; }
  void emit(Event event) { sink_(std::move(event)); }
  Queue<Command>& commands() { return commands_; }

  Connection follow() const {
    Connection connection(contact_job(id_).socket);
    connection.send(encode<ToController>(FollowJob{}));
    return connection;
  }

 private:
  struct Stub final : Controller {
    explicit Stub(ScriptedServer& scripted) : server(scripted) {}
    void send(Command command) override {
      if (std::holds_alternative<StopJob>(command)) server.emit(JobEnded{});
      if (!std::holds_alternative<LaunchJob>(command)) server.commands_.push(std::move(command));
    }
    ScriptedServer& server;
  };

  EventSink sink_;
  Queue<Command> commands_;
  std::string id_;
  std::optional<Connection> owner_;
  std::jthread thread_;
};

using Server = JobsTest;

TEST_F(Server, DropsLogLinesForAFrozenClientAndServesTheOthers) {
  constexpr int kLines = 2000;
  ScriptedServer server;
  Connection frozen = server.follow();
  ASSERT_TRUE(read_until(frozen, is<CaughtUp>));
  for (int line = 0; line < kLines; ++line) {
    server.emit(LogLine{"a", line, std::string(2000, 'x')});
    ASSERT_TRUE(read_until(server.owner(), log_line));
  }
  server.emit(JobReady{});

  int received = 0;
  std::string notice;
  ASSERT_TRUE(read_until(frozen, [&](const FromController& message) {
    const LogLine* line = log_line(message);
    if (line != nullptr) line->rank ? void(++received) : void(notice = line->text);
    return is<Event>(message) && std::holds_alternative<JobReady>(std::get<Event>(message));
  }));
  EXPECT_LT(received, kLines / 2);
  EXPECT_EQ(notice, fmt::format("{} log lines were dropped while nobody read them.", kLines - received));

  Connection newcomer = server.follow();
  std::vector<int> recent;
  read_until(newcomer, [&](const FromController& message) {
    if (const LogLine* line = log_line(message)) recent.push_back(line->rank.value());
    return is<CaughtUp>(message);
  });
  ASSERT_THAT(recent, SizeIs(200));
  EXPECT_EQ(recent.back(), kLines - 1);
}

TEST_F(Server, CancelsTheRequestsOfAClientThatLeavesOrSendsRubbish) {
  ScriptedServer server;
  for (const std::string& rubbish : {std::string(), std::string("{]\n"), std::string(kMaxFrameBytes + 1, ' ')}) {
    std::optional<Connection> client = server.follow();
    client->send(encode<ToController>(Command(small_request(3))));
    const RequestId shared = std::get<RequestGroup>(server.commands().pop(2min).value()).requests.at(0).id;
    if (rubbish.empty()) {
      client.reset();
    } else {
      client->send(rubbish);
      read_until(*client, [](const FromController& /*message*/) { return false; });
      EXPECT_FALSE(client->open());
    }
    const auto cancelled = std::get<CancelRequests>(server.commands().pop(2min).value());
    EXPECT_THAT(cancelled, testing::FieldsAre(shared - 3, shared - 3 + kIdsPerBlock - 1));
  }
}

TEST_F(Server, LetsClientsBeyondItsLimitWaitForAPlace) {
  ScriptedServer server;
  std::vector<Connection> clients;
  for (int count = 1; count < 64; ++count) {
    ASSERT_TRUE(read_until(clients.emplace_back(server.follow()), is<CaughtUp>));
  }
  Connection late = server.follow();
  for (int heartbeat = 0; heartbeat < 2; ++heartbeat) ASSERT_TRUE(read_until(clients.back(), is<JobSummary>));
  EXPECT_THAT(late.exchange(), IsEmpty());
  clients.pop_back();
  EXPECT_TRUE(read_until(late, is<CaughtUp>));
}

TEST_F(Server, KeepsAQuestionForWhoeverAttaches) {
  ScriptedServer server;
  server.emit(SecretQuestion{{.host = "a", .text = "Password"}});
  ASSERT_TRUE(eventually([] { return local_jobs().at(0).standing == JobStanding::Asking; }));
  Connection client = server.follow();
  EXPECT_TRUE(read_until(client, [](const FromController& message) {
    return is<Event>(message) && std::holds_alternative<SecretQuestion>(std::get<Event>(message));
  }));
  client.send(encode<ToController>(Command(AnswerSecret{"a", "swordfish"})));
  EXPECT_EQ(std::get<AnswerSecret>(server.commands().pop(2min).value()).secret, "swordfish");
  EXPECT_EQ(local_jobs().at(0).standing, JobStanding::Launching);
}

TEST_F(Server, IsForItsUserOnly) {
  const JobSummary job = start_detached();
  const fs::path entry = jobs_folder() / names_in(jobs_folder()).at(0);
  EXPECT_EQ(fs::status(entry).permissions(), fs::perms::owner_all);
  const bool can_be_another = ::geteuid() == 0;
  if (can_be_another) {
    // The kernel notes the user at the moment of connecting.
    constexpr uid_t kNobody = 65534;
    ASSERT_EQ(::seteuid(kNobody), 0);
    const bool trusts_controller = contact_job(job.id).listens;
    UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const bool connected = with_abstract_name(::connect, socket, job_socket_name(job.id));
    ASSERT_EQ(::seteuid(0), 0);
    EXPECT_FALSE(trusts_controller);
    ASSERT_TRUE(connected);
    Connection stranger(std::move(socket));
    stranger.send(encode<ToController>(Command(StopJob{})));
    EXPECT_FALSE(read_until(stranger, [](const FromController& /*any*/) { return true; }));
    EXPECT_EQ(local_jobs().at(0).standing, JobStanding::Ready);
  }
  stop(job);
  if (!can_be_another) GTEST_SKIP() << "Only root can connect as another user.";
}

TEST_F(Server, IsListedAndStoppedWhenFrozen) {
  const JobSummary started = start_detached();
  ::kill(started.process_id, SIGSTOP);
  const JobSummary job = local_jobs().at(0);
  EXPECT_EQ(job.standing, JobStanding::Silent);
  EXPECT_EQ(job.process_id, started.process_id);
  EXPECT_FALSE(stop(job));
  EXPECT_THAT(tag().nodes("rank"), IsEmpty());
}

TEST_F(Server, OfAnotherVersionIsNamed) {
  const JobSummary job{.id = fresh_job_id()};
  const UniqueFd listener = listen_privately(job_socket_name(job.id));
  const JobEntry entry(job);
  const std::jthread greeter([&](const std::stop_token& stop) {
    for (std::vector<UniqueFd> clients; !stop.stop_requested(); std::this_thread::sleep_for(10ms)) {
      UniqueFd client = accept_own_user(listener);
      if (client) write_all(clients.emplace_back(std::move(client)).get(), "#lockstep-protocol 999\n");
    }
  });
  const JobSummary listed = local_jobs().at(0);
  EXPECT_EQ(listed.standing, JobStanding::Incompatible);
  EXPECT_THAT(listed.detail, HasSubstr("version 999"));
  EXPECT_THAT(Follower(job.id).await<JobEnded>().failure.value().message, HasSubstr("version 999"));
}

TEST_F(Server, EntriesAreCleanedOnlyWhenSurelyStale) {
  const auto write = [&](const std::string& name, const std::string& content) {
    return folder().write("state/lockstep/jobs/" + name + "/entry.json", content);
  };
  const std::string here = "@" + machine_name();
  const std::string damaged = fresh_job_id();
  const std::string newer = fresh_job_id();
  write(damaged + here, "{");
  write(newer + here, R"({"format": 2})");
  const fs::path of_another_machine = write(fresh_job_id() + "@elsewhere", R"({"format": 1})");
  const fs::path of_a_container = write(fresh_job_id() + here, R"({"format": 1})");
  const UniqueFd lock(::open(of_a_container.c_str(), O_RDWR | O_CLOEXEC));
  ASSERT_EQ(::flock(lock.get(), LOCK_EX), 0);

  std::map<std::string, JobStanding> standings;
  for (const JobSummary& job : local_jobs()) standings[job.id] = job.standing;
  EXPECT_EQ(standings,
            (std::map<std::string, JobStanding>{{damaged, JobStanding::Lost}, {newer, JobStanding::Incompatible}}));

  const JobSummary left = local_jobs().at(0);
  EXPECT_THAT(left.detail, HasSubstr("format 2"));
  stop(left);
  EXPECT_THAT(names_in(jobs_folder()), SizeIs(2));
  for (const fs::path& kept : {of_another_machine, of_a_container}) EXPECT_EQ(fs::remove_all(kept.parent_path()), 2);
}

TEST_F(Server, AnEntryOfFormatOneOpensWhole) {
  const JobSummary job{
      .id = "0123abcd", .process_id = 4711, .started = 1767225600, .options = {.model = "/models/llama"}};
  const std::string stored = read_file(fixture("formats/job-entry-1.json"));
  const JobEntry entry(job);
  EXPECT_EQ(read_file(entry.folder() / "entry.json"), stored);
  write_file_atomically(entry.folder() / "entry.json", stored);
  const JobSummary read = read_entry(job.id);
  EXPECT_EQ(read.process_id, job.process_id);
  EXPECT_EQ(read.started, job.started);
  EXPECT_EQ(read.options.model, job.options.model);
}

TEST(JobRecord, AQuestionHoldsUpOnlyAJobThatLacksAHost) {
  JobRecord record;
  JobSummary job;
  record.note(JobReady{});
  record.note(JobStatus{JobPhase::Ready, JobCondition::Stalled, Verdict{VerdictKind::Unreachable}});
  record.note(SecretQuestion{{.host = "a", .text = "Code"}});
  record.describe(job);
  EXPECT_EQ(job.standing, JobStanding::Asking);
  record.note(JobStatus{JobPhase::Ready});
  record.describe(job);
  EXPECT_EQ(job.standing, JobStanding::Ready);
  EXPECT_THAT(record.replay(), SizeIs(3));
}

}  // namespace
}  // namespace lockstep::test
