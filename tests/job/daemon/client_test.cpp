#include <csignal>
#include <future>

#include "engine/serving/request_ids.h"
#include "tests/job/daemon/jobs_fixture.h"

namespace lockstep::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::StartsWith;

using Client = JobsTest;

constexpr const char* kCompletion = R"({"prompt": "Hello", "max_tokens": 8, "temperature": 0})";

JobOptions drilled_job(const std::string& fault) {
  JobOptions options = small_job(2);
  options.drill = parse_drill("rank=1,step=2,site=layer.1.mlp.output,fault=" + fault);
  return options;
}

std::string serve(Follower& client, int port = 0) {
  client->serve(ApiOptions{.port = port});
  return *client.await_summary([](const JobSummary& job) { return job.api_url.has_value(); }).api_url;
}

TEST_F(Client, RunsJobsOfItsOwnInTurnAndEndsTheLastWithItself) {
  Follower owner;
  owner->send(small_request(1));
  EXPECT_EQ(owner.await<RequestFailed>().failure.message, "No job is running.");
  EXPECT_THAT(controllers(), IsEmpty());

  owner->send(LaunchJob{{.model = folder().path() / "absent"}});
  EXPECT_EQ(owner.await<JobEnded>().failure.value().kind, ErrorKind::BadInput);

  EXPECT_FALSE(owner.launch(small_job(2)).detached);
  owner->send(small_request(7));
  EXPECT_EQ(owner.await<SequenceFinished>().request, 7);
  EXPECT_THAT(local_jobs(), SizeIs(1));
  owner->send(StopJob{});
  EXPECT_EQ(owner.await<JobEnded>().ended_ranks, 2);
  EXPECT_THAT(local_jobs(), IsEmpty());

  owner.launch(small_job());
}

TEST_F(Client, DetachesWithoutReloadingAndANewcomerGetsTheState) {
  const JobSummary started = start_detached(small_job(2));
  const int rank = tag().node("rank 1");

  const std::vector<JobSummary> jobs = local_jobs();
  ASSERT_THAT(jobs, SizeIs(1));
  EXPECT_EQ(jobs[0].id, started.id);
  EXPECT_TRUE(jobs[0].detached);
  EXPECT_EQ(jobs[0].standing, JobStanding::Ready);
  EXPECT_EQ(jobs[0].options.model, fixture("llama"));
  {
    Follower newcomer(started.id);
    EXPECT_THAT(newcomer.await<JobPlanned>().plan.ranks, SizeIs(2));
    EXPECT_TRUE(newcomer.await<JobReady>().model.has_tokenizer);
    EXPECT_EQ(newcomer.await<Telemetry>().ranks.at(1).process_id, rank);
  }
  EXPECT_EQ(stop(jobs[0]).value().ended_ranks, 2);
  EXPECT_THAT(tag().nodes("rank"), IsEmpty());
  EXPECT_THAT(names_in(jobs_folder()), IsEmpty());
}

TEST_F(Client, KeepsEqualRequestIdsOfTwoClientsApart) {
  const JobSummary job = start_detached();
  Follower first(job.id);
  Follower second(job.id);
  first.await<JobReady>();
  second.await<JobReady>();

  // All three are open at once while the rank is stopped.
  const int rank = tag().node("rank 0");
  ::kill(rank, SIGSTOP);
  first->send(small_request(0, {5, 6}));
  second->send(small_request(0, {7, 8, 9}));
  second->send(small_request(0));
  EXPECT_EQ(second.await<RequestFailed>().failure.message, "Request 0 is open already.");
  ::kill(rank, SIGCONT);

  EXPECT_EQ(first.await<SequenceFinished>().prompt_tokens, (std::vector<TokenId>{5, 6}));
  const auto answer = second.await<SequenceFinished>();
  EXPECT_EQ(answer.request, 0);
  EXPECT_EQ(answer.prompt_tokens, (std::vector<TokenId>{7, 8, 9}));
  stop(job);
}

TEST_F(Client, FailsAPromptThatCannotBeSentAndNoOther) {
  Follower owner;
  owner.launch(small_job());
  owner->send(RequestGroup{{Request{1, std::string(size_t{33} << 20, 'x')}, small_request(2)}});
  const auto failed = owner.await<RequestFailed>();
  EXPECT_EQ(failed.request, 1);
  EXPECT_EQ(failed.failure.code, ErrorCode::PromptTooLong);
  EXPECT_EQ(owner.await<SequenceFinished>().request, 2);
}

TEST_F(Client, IsToldOfAKilledControllerAndLaunchesAgain) {
  Follower owner;
  const JobSummary job = owner.launch(small_job());
  ::kill(job.process_id, SIGKILL);
  EXPECT_THAT(owner.await<JobEnded>().failure.value().message, HasSubstr("controller on this computer is gone"));
  EXPECT_TRUE(tag().all_end());

  const std::vector<JobSummary> lost = local_jobs();
  ASSERT_THAT(lost, SizeIs(1));
  EXPECT_EQ(lost[0].standing, JobStanding::Lost);
  EXPECT_EQ(lost[0].options.model, fixture("llama"));
  EXPECT_THAT(local_jobs(), IsEmpty());
  EXPECT_NE(owner.launch(small_job()).id, job.id);
}

TEST_F(Client, KeepsItsControllerWhenAnotherStopsItsJob) {
  Follower owner;
  const JobSummary job = owner.launch(small_job());
  EXPECT_EQ(stop(job).value().ended_ranks, 1);
  EXPECT_FALSE(owner.await<JobEnded>().failure);
  EXPECT_EQ(owner.launch(small_job()).process_id, job.process_id);
}

TEST_F(Client, NamesAJobThatIsNotThere) {
  EXPECT_THAT(Follower("0123abcd").await<JobEnded>().failure.value().message, HasSubstr("There is no job 0123abcd"));
  EXPECT_THAT(Follower("../x").await<JobEnded>().failure.value().message, HasSubstr("is not the id of a job"));
}

TEST_F(Client, TurnsTheApiOnAndOffAndNamesATakenPort) {
  Follower owner;
  owner.launch(small_job());
  const std::string url = serve(owner);
  EXPECT_THAT(call_api(url, "/v1/completions", kCompletion), HasSubstr(R"("completion_tokens":8)"));

  Follower rival;
  rival.launch(small_job());
  const std::string port = url.substr(url.rfind(':') + 1);
  rival->serve(ApiOptions{.port = std::stoi(port)});
  EXPECT_THAT(
      rival.await_summary([](const JobSummary& job) { return job.api_failure.has_value(); }).api_failure->message,
      HasSubstr(port));

  owner->serve(std::nullopt);
  owner.await_summary([](const JobSummary& job) { return !job.api_url; });
  EXPECT_EQ(call_api(url, "/health"), "");
}

TEST_F(Client, SharesTheJobWithABatchAndTheApiAndCountsForAll) {
  folder().write("in/a.json", R"({"id": "a", "prompt": "Hello"})");
  folder().write("in/broken.json", "{");
  Follower owner;
  owner.launch(small_job());
  const std::string url = serve(owner);
  owner->run_batch({.input = folder().path() / "in",
                    .output = folder().path() / "out",
                    .generation = small_request(0).options,
                    .watch = true});
  owner->send(small_request(RequestId{1} << 32));  // The first id that the batch takes.
  EXPECT_THAT(call_api(url, "/v1/completions", kCompletion), HasSubstr(R"("completion_tokens":8)"));
  EXPECT_THAT(owner.await<SequenceFinished>().tokens, SizeIs(6));
  const JobSummary job = owner.await_summary([](const JobSummary& now) {
    return now.generated_tokens == 6 + 8 + 6 && now.running_sequences == 0 && now.batch->progress->answered == 1;
  });
  ASSERT_THAT(job.batch->errors, SizeIs(1));
  EXPECT_EQ(job.batch->errors[0].origin, "broken.json");

  const int rank = tag().node("rank 0");
  ::kill(rank, SIGSTOP);
  folder().write("in/b.json", R"({"id": "b", "prompt": "Goodbye"})");
  owner.await_summary([](const JobSummary& now) { return now.waiting_sequences == 1; });
  owner->stop_batch();
  EXPECT_FALSE(owner.await_summary([](const JobSummary& now) { return now.batch->ended; }).batch->failure);
  ::kill(rank, SIGCONT);
  owner.await_summary([](const JobSummary& now) { return now.waiting_sequences + now.running_sequences == 0; });
  EXPECT_FALSE(std::filesystem::exists(folder().path() / "out/b.json"));
}

TEST_F(Client, FindsTheVerdictOfAFaultThatNobodyWatched) {
  std::string url;
  JobSummary job;
  {
    Follower owner;
    job = owner.launch(drilled_job("crash"));
    url = serve(owner);
    owner->detach();
  }
  EXPECT_THAT(call_api(url, "/v1/completions", kCompletion), StartsWith("HTTP/1.1 503"));

  Follower newcomer(job.id);
  const Verdict verdict = newcomer.await<JobStatus>().verdict.value();
  EXPECT_EQ(verdict.kind, VerdictKind::Exited);
  EXPECT_EQ(verdict.ranks, std::vector{1});
  EXPECT_EQ(local_jobs().at(0).standing, JobStanding::Failed);
  stop(job);
}

TEST_F(Client, ApiFinishesItsOpenCallsAtSigterm) {
  JobOptions options = small_job();
  options.faults.stall_grace_seconds = 1000;
  Follower owner;
  const JobSummary job = owner.launch(options);
  owner->serve(ApiOptions{.port = 0, .shutdown_grace_seconds = 1000});
  const std::string url = *owner.await_summary([](const JobSummary& now) { return now.api_url.has_value(); }).api_url;
  const int rank = tag().node("rank 0");
  ::kill(rank, SIGSTOP);
  auto reply = std::async(std::launch::async, [&] { return call_api(url, "/v1/completions", kCompletion); });
  owner.await_summary([](const JobSummary& now) { return now.waiting_sequences == 1; });
  ::kill(job.process_id, SIGTERM);
  EXPECT_TRUE(eventually([&] { return call_api(url, "/health").find(R"("stopped")") != std::string::npos; }));
  ::kill(rank, SIGCONT);
  EXPECT_THAT(reply.get(), HasSubstr(R"("completion_tokens":8)"));
  EXPECT_FALSE(owner.await<JobEnded>().failure);
}

TEST_F(Client, RefusesAnIdThatCouldBeAnotherClients) {
  Follower owner;
  owner.launch(small_job());
  for (const RequestId id : {RequestId{-1}, kIdsPerBlock}) {
    owner->send(small_request(id));
    EXPECT_EQ(owner.await<RequestFailed>().request, id);
  }
}

TEST_F(Client, ApiGivesUpOnAStallAndServesAgainWhenItClears) {
  JobOptions options = small_job(2);
  options.faults.stall_seconds = 1;
  options.faults.stall_grace_seconds = 0;
  Follower owner;
  owner.launch(options);
  const std::string url = serve(owner);

  const int rank = tag().node("rank 1");
  ::kill(rank, SIGSTOP);
  EXPECT_THAT(call_api(url, "/v1/completions", kCompletion), HasSubstr(R"("code":"stalled")"));
  ::kill(rank, SIGCONT);
  EXPECT_TRUE(eventually([&] { return call_api(url, "/v1/completions", kCompletion).starts_with("HTTP/1.1 200"); }));
}

}  // namespace
}  // namespace lockstep::test
