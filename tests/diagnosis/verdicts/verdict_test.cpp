#include <csignal>

#include <gmock/gmock.h>

#include "tests/diagnosis/verdicts/jobs.h"

namespace lockstep::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// A job of two layers a stage, posed by hand. All its ranks start out idle, and unmoved for 14 s.
class Verdicts : public testing::Test {
 protected:
  void start(const std::vector<int>& stage_sizes, DeviceKind device = DeviceKind::Cpu) {
    plan = plan_of(stage_sizes, device, 2);
    ranks.clear();
    for (const RankPlan& rank : plan.ranks) {
      ranks.push_back({RankStatus{.rank = rank.rank,
                                  .process_id = 500 + rank.rank,
                                  .recorder = {.phase = RankPhase::Idle},
                                  .unmoved_seconds = 14,
                                  .asleep_seconds = 14}});
    }
  }
  RankStatus& status(int rank) { return ranks.at(rank).status.value(); }
  Record& last(int rank) { return status(rank).recorder.records.back(); }

  void before(int rank, int64_t step, std::string_view site) {
    RecorderSnapshot& recorder = status(rank).recorder;
    recorder.phase = RankPhase::Running;
    recorder.records.clear();
    for (Record record : collectives_of(plan, rank, step)) {
      const bool reached = to_string(record.site) == site;
      if (!reached) record.entered_ns = record.left_ns = 1;
      recorder.records.push_back(record);
      if (reached) break;
    }
  }
  void inside(std::initializer_list<int> some, int64_t step, std::string_view site) {
    for (const int rank : some) {
      before(rank, step, site);
      last(rank).entered_ns = 1;
    }
  }
  void finished(std::initializer_list<int> some, int64_t step, RankPhase phase = RankPhase::Idle) {
    for (const int rank : some) {
      before(rank, step, "");
      status(rank).recorder.phase = phase;
    }
  }
  void checked(int rank, int64_t step, std::string_view site, CheckKind kind, int sender) {
    inside({rank}, step, site);
    Record record = last(rank);
    record.check = check_word(kind, sender);
    finished({rank}, step, kind == CheckKind::NonFinite ? RankPhase::Idle : RankPhase::Halted);
    (kind == CheckKind::NonFinite ? status(rank).recorder.nonfinite : status(rank).recorder.fault) = record;
  }
  void freeze(int rank) {
    status(rank).process = ProcessState::Stopped;
    status(rank).heartbeat_age_seconds = 14;
  }
  void end(int rank, const ProcessExit& exit) {
    status(rank).process = ProcessState::Exited;
    status(rank).exit = exit;
  }
  void unmoved_for(double seconds) {
    for (const RankPlan& rank : plan.ranks) status(rank.rank).unmoved_seconds = seconds;
  }

  Verdict verdict() const { return diagnose(plan, seen).value_or(Verdict{.message = "none"}); }
  std::string message() const { return verdict().message; }

  JobPlan plan;
  JobObservation seen{.has_work = true};
  std::vector<RankObservation>& ranks = seen.ranks;
};

TEST_F(Verdicts, NameTheRankThatHasNotEntered) {
  start({4}, DeviceKind::Cuda);
  inside({0, 1, 3}, 157, "layer.1.mlp.output");
  before(2, 157, "layer.1.mlp.output");
  status(2).unmoved_cpu_seconds = 14;
  status(2).asleep_seconds = 0;
  status(2).memory = {
      .total_bytes = int64_t{24} << 30, .used_bytes = int64_t{6} << 30, .busy_percent = 100, .condition = "91 °C"};
  status(2).stack = {"poll (libc.so.6)"};
  status(2).log_tail = {"last words"};
  status(1).nccl_error = "NCCL WARN No route to host";
  const Verdict found = verdict();
  EXPECT_EQ(found.message,
            "Rank 2 (node-b, GPU 0) has not entered all-gather 1,578 (step 157, layer 1, MLP output). "
            "Ranks 0–1, 3 have waited 14 s.");
  EXPECT_EQ(to_string(found.kind), "stalled");
  EXPECT_THAT(found.ranks, ElementsAre(2));
  EXPECT_THAT(found.waiting, ElementsAre(0, 1, 3));
  EXPECT_EQ(found.collective, 1578);
  EXPECT_THAT(
      found.evidence,
      ElementsAre("The limit here is 1.5 s without progress.", HasSubstr("is process 502, alive"),
                  "Last collectives of rank 2: 1,576 layer.1.attention.output (0.00 ms); 1,577 layer.1.mlp.hidden "
                  "(0.00 ms); 1,578 layer.1.mlp.output (not entered).",
                  "GPU 0 of node-b: 6.0 GiB of 24.0 GiB used, 100% busy; 91 °C", "Stack of rank 2: #0 poll (libc.so.6)",
                  "Log of rank 2: last words", "NCCL's last error on rank 1: NCCL WARN No route to host",
                  "Rank 2: running, before all-gather 1,578 (step 157, layer 1, MLP output).",
                  "Ranks 0–1, 3: running, inside all-gather 1,578 (step 157, layer 1, MLP output)."));
  unmoved_for(1.4);
  EXPECT_EQ(message(), "none");
}

TEST_F(Verdicts, NeedNoSecondRank) {
  start({1});
  before(0, 0, "embedding");
  EXPECT_EQ(message(),
            "Rank 0 (node-a, CPU) has not entered all-gather 0 (step 0, embedding). Nothing has moved for 14 s.");
}

TEST_F(Verdicts, TellAFrozenRankFromThoseInsideWithIt) {
  start({2});
  inside({0, 1}, 3, "logits");
  freeze(1);
  EXPECT_EQ(message(), "Rank 1 (node-a, CPU) is frozen inside all-gather 39 (step 3, logits). Rank 0 has waited 14 s.");
  EXPECT_THAT(verdict().advice, HasSubstr("'kill -CONT 501' on node-a"));
  status(1).process = ProcessState::Alive;
  EXPECT_THAT(verdict().ranks, ElementsAre(1));
  status(1).heartbeat_age_seconds = 3;
  EXPECT_EQ(message(), "none");
  status(1).heartbeat_age_seconds = 14;
  status(1).asleep_seconds = 0;
  EXPECT_EQ(message(), "none") << "It waits for a processor.";
}

TEST_F(Verdicts, TakeAFrozenFollowersCollectiveFromThoseWhoWait) {
  start({1, 2});
  inside({0}, 4, "stage.1.input");
  inside({1}, 4, "stage.1.input");
  finished({2}, 3);
  freeze(2);
  EXPECT_EQ(message(),
            "Rank 2 (node-b, CPU) is frozen and has not entered receive 85 (step 4, input of stage 1). "
            "Ranks 0–1 have waited 14 s.");
}

TEST_F(Verdicts, NameALeaderFrozenBetweenSteps) {
  start({2});
  finished({0}, 3, RankPhase::Running);
  finished({1}, 3);
  freeze(0);
  EXPECT_EQ(message(),
            "Rank 0 (node-a, CPU) is frozen between steps, before all-gather 40 (step 4, embedding). Rank 1 has waited "
            "14 s.");
  finished({0}, 3);
  EXPECT_THAT(message(), testing::EndsWith("(step 4, embedding). Nothing has moved for 14 s."));
  seen.has_work = false;
  EXPECT_EQ(message(), "none");
}

TEST_F(Verdicts, JudgeACpuByItsThreadsAndTheSizeOfItsStep) {
  start({1, 1});
  plan.ranks[0].decode_bytes = 800'000'000;
  before(0, 5, "layer.0.mlp.hidden");
  inside({1}, 5, "stage.1.input");
  status(0).recorder.step_tokens = 500;
  status(0).asleep_seconds = 0;
  status(0).unmoved_cpu_seconds = 0.01;
  EXPECT_EQ(message(), "none") << "It is starved.";
  status(0).unmoved_cpu_seconds = 100;
  EXPECT_EQ(message(), "none") << "It computes.";
  status(0).asleep_seconds = 1;
  EXPECT_THAT(verdict().ranks, ElementsAre(0)) << "It has blocked after heavy work.";
  status(0).asleep_seconds = 0;
  status(0).recorder.step_tokens = 1;
  EXPECT_THAT(verdict().evidence, Contains("The limit here is 13 s of processor time, for a step of this size."));
  status(0).unmoved_cpu_seconds = 1;
  unmoved_for(600);
  EXPECT_THAT(message(), testing::EndsWith("Rank 1 has waited 10 min."));
}

TEST_F(Verdicts, GiveAGpuTimeToSetUpAndForALargeStep) {
  start({1}, DeviceKind::Cuda);
  plan.ranks[0].decode_bytes = 4'000'000'000;
  before(0, 0, "layer.0.mlp.hidden");
  EXPECT_EQ(message(), "none");
  unmoved_for(16);
  EXPECT_THAT(verdict().ranks, ElementsAre(0));

  before(0, 7, "embedding");
  unmoved_for(1.6);
  status(0).recorder.step_tokens = 1;
  EXPECT_THAT(verdict().ranks, ElementsAre(0));
  status(0).recorder.setting_up = true;
  EXPECT_EQ(message(), "none");
  status(0).recorder.setting_up = false;
  status(0).recorder.step_tokens = 2048;
  unmoved_for(3.5);
  EXPECT_EQ(message(), "none");
  unmoved_for(3.7);
  EXPECT_THAT(verdict().evidence, Contains("The limit here is 3.6 s without progress."));
}

TEST_F(Verdicts, NameAGpuThatHangsInItsOwnCheckEvenWithoutWork) {
  start({2}, DeviceKind::Cuda);
  seen.has_work = false;
  finished({0, 1}, 7);
  status(1).recorder.checking_seconds = 1;
  EXPECT_EQ(message(), "none");
  status(1).recorder.checking_seconds = 6;
  EXPECT_EQ(message(), "Rank 1 (node-a, GPU 1) has been stuck for 6 s in a check of its device.");
}

TEST_F(Verdicts, PutTheStepsSinceTheLastGoodCheckInDoubt) {
  start({2}, DeviceKind::Cuda);
  finished({0, 1}, 1200);
  unmoved_for(1);
  status(1).recorder.decay = Decay{.first_step = 1100, .last_step = 1200, .seconds = 2};
  EXPECT_EQ(message(),
            "Rank 1 (node-a, GPU 1) no longer gives the known answer of its kernels. That check last passed 2 s "
            "earlier, so steps 1,100 to 1,200 are in doubt.");
  EXPECT_EQ(verdict().doubt.value().seconds, 3);
}

TEST_F(Verdicts, KeepToTheUsersLimit) {
  for (const DeviceKind device : {DeviceKind::Cpu, DeviceKind::Cuda}) {
    start({1}, device);
    plan.ranks[0].decode_bytes = 4'000'000'000;
    before(0, 7, "layer.0.mlp.hidden");
    status(0).recorder.step_tokens = 1 << 20;
    seen.stall_seconds = 15;
    EXPECT_EQ(message(), "none");
    status(0).asleep_seconds = 0;
    seen.stall_seconds = 13;
    EXPECT_THAT(verdict().ranks, ElementsAre(0));
  }
}

TEST_F(Verdicts, NameTheSkipperAndNotThoseItMisled) {
  start({3}, DeviceKind::Cuda);
  unmoved_for(0);
  inside({0, 2}, 3, "layer.0.mlp.hidden");
  before(1, 3, "layer.0.mlp.hidden");
  end(0, {.code = 1, .failure = Failure{.message = "The message was truncated."}});
  checked(2, 3, "layer.0.mlp.hidden", CheckKind::Mismatch, 1);
  EXPECT_EQ(message(), "none");
  const Record skipped = last(1);
  inside({1}, 3, "layer.0.mlp.output");
  status(1).recorder.skipped = skipped;
  EXPECT_EQ(message(), "none");
  unmoved_for(0.1);
  EXPECT_EQ(message(),
            "Rank 1 (node-a, GPU 1) left out all-gather 33 (step 3, layer 0, MLP hidden) and went on. No token "
            "computed after that has been released.");
  EXPECT_EQ(verdict().kind, VerdictKind::Mismatch);
  EXPECT_THAT(verdict().evidence, Contains("Rank 2 received the seal of another collective."));
}

TEST_F(Verdicts, WarnOfARankThatKeepsOthersWaiting) {
  start({2});
  unmoved_for(0);
  inside({0, 1}, 3, "logits");
  const Lingering late{last(1), 4, 0.25};
  status(0).recorder.pace.lingering = status(1).recorder.pace.lingering = late;
  EXPECT_EQ(message(), "none") << "Both have that much work.";
  status(0).recorder.pace = {.waiting_seconds = 0.25};
  EXPECT_EQ(message(),
            "Rank 1 (node-a, CPU) is slow: it came 0.25 s late to all-gather 39 (step 3, logits), and to that site in "
            "every step since. Rank 0 waits for it. The job goes on.");
  EXPECT_EQ(verdict().kind, VerdictKind::Slow);

  status(0).recorder.pace = {.window_end = 256, .working_seconds = 0.07};
  status(1).recorder.pace = {.window_end = 256, .working_seconds = 0.02};
  EXPECT_THAT(
      message(),
      HasSubstr(
          "Rank 0 (node-a, CPU) is slow: it works 70 ms in a step, where the others of its stage would need 20 ms."));
  finished({0, 1}, 3);
  seen.has_work = false;
  EXPECT_EQ(message(), "none") << "Nobody waits in an idle job.";
  inside({0, 1}, 4, "logits");
  EXPECT_EQ(verdict().kind, VerdictKind::Slow);
  plan.ranks[0].decode_bytes = 200;
  plan.ranks[1].decode_bytes = 100;
  EXPECT_EQ(message(), "none") << "It has twice the share.";
}

TEST_F(Verdicts, AllowForOffloadedLayersAndNoMore) {
  start({2}, DeviceKind::Cuda);
  plan.ranks[1].offloaded_layers = 3;
  plan.ranks[1].memory.host_bytes = 3'000'000'000;
  plan.ranks[0].decode_bytes = plan.ranks[1].decode_bytes = 30'000'000'000;
  unmoved_for(0);
  inside({0, 1}, 3, "layer.1.attention.heads");
  status(0).recorder.pace = {.waiting_seconds = 1, .window_end = 128, .working_seconds = 0.04};
  status(1).recorder.pace = {.lingering = Lingering{last(1), 4, 0.33}, .window_end = 128, .working_seconds = 1};
  EXPECT_EQ(message(), "none") << "A layer takes that long over four lanes.";
  plan.ranks[0].memory.host_bytes = plan.ranks[1].memory.host_bytes;
  EXPECT_THAT(message(), HasSubstr("Rank 1 (node-a, GPU 1) is slow: it works 1000 ms"));

  inside({0}, 3, "logits");
  before(1, 3, "logits");
  unmoved_for(7);
  EXPECT_THAT(message(), HasSubstr("Rank 1 (node-a, GPU 1) has not entered"));
}

TEST_F(Verdicts, NameAnExitAndSpareThoseItHalted) {
  start({3});
  inside({0, 2}, 3, "layer.1.mlp.output");
  before(1, 3, "layer.1.mlp.output");
  status(0).recorder.phase = RankPhase::Halted;
  end(1, {.signal = SIGKILL, .log_tail = {"last words"}});
  EXPECT_EQ(message(),
            "Rank 1 (node-a, CPU) was killed by SIGKILL before all-gather 38 (step 3, layer 1, MLP output). "
            "Ranks 0, 2 cannot go on without it.");
  EXPECT_THAT(verdict().evidence, Contains("Log of rank 1: last words"));
  end(2, {.code = 1, .failure = Failure{.message = "The peer went away."}});
  EXPECT_THAT(verdict().ranks, ElementsAre(1));
  EXPECT_THAT(message(), HasSubstr("Rank 2 has ended too."));
}

TEST_F(Verdicts, QuoteWhatAFailingRankSaid) {
  start({1}, DeviceKind::Cuda);
  status(0).recorder.phase = RankPhase::Loading;
  end(0, {.code = 1, .failure = Failure{.message = "Out of GPU memory"}});
  EXPECT_EQ(message(), "Rank 0 (node-a, GPU 0) failed while loading: Out of GPU memory.");
  EXPECT_EQ(verdict().step, std::nullopt);
}

TEST_F(Verdicts, BlameNoRankForASilentHost) {
  start({4});
  inside({0, 1}, 3, "logits");
  before(2, 3, "logits");
  before(3, 3, "logits");
  ranks[2].silence_seconds = ranks[3].silence_seconds = 5;
  EXPECT_EQ(message(), "none");
  ranks[2].silence_seconds = ranks[3].silence_seconds = 12;
  EXPECT_EQ(
      message(),
      "There has been no word from node-b for 12 s. Ranks 2–3 were last seen before all-gather 39 (step 3, logits).");
  EXPECT_EQ(verdict().kind, VerdictKind::Unreachable);
  ranks[2] = ranks[3] = {.link_closed = true};
  EXPECT_EQ(message(), "The connection to node-b has ended. Ranks 2–3 were last seen while starting.");
}

TEST_F(Verdicts, BlameNobodyForRanksThatTheirAgentEnded) {
  start({4});
  for (const int rank : {2, 3}) {
    end(rank, {.signal = SIGKILL});
    ranks[rank].agent_quit = AgentQuit{.silence_seconds = 65};
  }
  EXPECT_EQ(message(),
            "The agent on node-b ended its ranks, since it had not heard from the controller for 65 s. "
            "No rank is at fault.");
  EXPECT_THAT(verdict().ranks, IsEmpty());
  ranks[2].agent_quit = AgentQuit{.signal = SIGTERM};
  EXPECT_THAT(message(), HasSubstr("since it got SIGTERM."));
}

TEST_F(Verdicts, AdviseOnSshOnlyWhereItIsUsed) {
  start({1});
  for (const bool closed : {false, true}) {
    ranks[0].silence_seconds = 20;
    ranks[0].link_closed = closed;
    for (const bool local : {false, true}) {
      ranks[0].is_local = local;
      EXPECT_EQ(verdict().advice.find("SSH") == std::string::npos, local) << verdict().advice;
    }
  }
}

TEST_F(Verdicts, AdmitThatTheFaultLiesBetweenRanks) {
  start({2});
  inside({0, 1}, 3, "logits");
  EXPECT_EQ(message(),
            "All ranks of all-gather 39 (step 3, logits) entered it, and ranks 0–1 have not finished in 14 s. "
            "No single rank is implicated.");
  EXPECT_EQ(verdict().kind, VerdictKind::Transport);
  EXPECT_THAT(verdict().ranks, IsEmpty());
  last(0).bytes = last(1).bytes = 100'000'000;
  EXPECT_EQ(message(), "none");

  inside({0}, 4, "embedding");
  finished({1}, 3);
  EXPECT_EQ(message(), "The leader's plan for step 4 has not reached rank 1 in 14 s. No single rank is implicated.");
  seen.broken_links = {"node-a cannot reach node-b."};
  EXPECT_THAT(message(), testing::EndsWith("is implicated. node-a cannot reach node-b."));
  status(0).recorder.phase = RankPhase::Halted;
  EXPECT_THAT(message(), HasSubstr("Rank 0 lost the connection to a peer inside all-gather 40"));
  EXPECT_THAT(verdict().ranks, IsEmpty());
}

TEST_F(Verdicts, ArePatientWithALaunch) {
  start({2});
  status(0).recorder.phase = RankPhase::Joining;
  status(1).recorder.phase = RankPhase::Loading;
  unmoved_for(200);
  EXPECT_EQ(message(), "none");
  status(1).awaited_file = "/models/model-2.safetensors";
  EXPECT_EQ(message(), "none");
  status(1).asleep_seconds = 30;
  EXPECT_THAT(message(), HasSubstr("3 min while loading, and waits for /models/model-2.safetensors. Rank 0 waits."));
  status(1).awaited_file.clear();
  unmoved_for(300);
  EXPECT_EQ(message(), "Rank 1 (node-a, CPU) has made no progress for 5 min while loading. Rank 0 waits.");
  status(1).recorder.phase = RankPhase::Joining;
  EXPECT_EQ(verdict().kind, VerdictKind::Transport);
  unmoved_for(14);
  freeze(1);
  EXPECT_EQ(message(), "Rank 1 (node-a, CPU) has been frozen for 14 s while joining. Rank 0 waits.");
}

TEST_F(Verdicts, BlameTheReceiverUnlessSeveralFaultOneSender) {
  start({3});
  unmoved_for(0);
  checked(1, 3, "layer.0.mlp.hidden", CheckKind::Diverged, 0);
  checked(0, 3, "layer.0.mlp.output", CheckKind::PeerFault, 1);
  inside({2}, 3, "layer.0.mlp.hidden");
  EXPECT_EQ(message(), "none");
  checked(2, 3, "layer.0.mlp.output", CheckKind::PeerFault, 1);
  EXPECT_EQ(message(),
            "Rank 1 (node-a, CPU) holds other bytes than rank 0 sent in all-gather 33 (step 3, layer 0, MLP hidden).");
  EXPECT_THAT(verdict().ranks, ElementsAre(1));
  checked(2, 3, "layer.0.mlp.hidden", CheckKind::Diverged, 0);
  EXPECT_THAT(message(), HasSubstr("Rank 0 (node-a, CPU) sent bytes that reached ranks 1–2 damaged"));
  EXPECT_THAT(verdict().ranks, ElementsAre(0));
  EXPECT_EQ(verdict().kind, VerdictKind::Diverged);
}

TEST_F(Verdicts, NameTheOddRankOfAMismatch) {
  start({2});
  checked(0, 3, "layer.0.mlp.output", CheckKind::Mismatch, 1);
  checked(1, 3, "layer.0.mlp.hidden", CheckKind::Mismatch, 0);
  EXPECT_EQ(message(),
            "Rank 0 (node-a, CPU) was in another collective while rank 1 was in all-gather 33 (step 3, layer 0, MLP "
            "hidden).");

  start({3});
  inside({0, 1, 2}, 3, "logits");
  last(1).bytes = 64;
  EXPECT_EQ(message(),
            "Rank 1 (node-a, CPU) entered all-gather 39 (step 3, logits) with another size than ranks 0, 2.");
  EXPECT_EQ(verdict().kind, VerdictKind::Mismatch);
}

TEST_F(Verdicts, TraceANanToItsFirstSiteOnceEarlierStagesHaveReported) {
  start({2, 1});
  checked(2, 3, "stage.1.input", CheckKind::NonFinite, 0);
  inside({0, 1}, 3, "embedding");
  EXPECT_FALSE(diagnose_nonfinite(plan, seen, 3));
  checked(0, 3, "layer.1.attention.heads", CheckKind::NonFinite, 1);
  EXPECT_EQ(diagnose_nonfinite(plan, seen, 3).value_or(Verdict{}).message,
            "Rank 1 (node-a, CPU) had NaN or infinity in its part of all-gather 62 (step 3, layer 1, attention heads). "
            "The request failed; the job goes on.");

  finished({0, 1}, 4);
  checked(2, 4, "logits", CheckKind::NonFinite, 2);
  EXPECT_THAT(diagnose_nonfinite(plan, seen, 4).value_or(Verdict{}).ranks, ElementsAre(2));
  EXPECT_EQ(message(), "none");
}

TEST_F(Verdicts, SuspectAnFp8CacheOnlyOfANanThatAttentionMade) {
  start({1});
  const auto advice = [&](bool fp8_cache, std::string_view site) {
    plan.engine.fp8_cache = fp8_cache;
    checked(0, 3, site, CheckKind::NonFinite, 0);
    return diagnose_nonfinite(plan, seen, 3).value_or(Verdict{}).advice;
  };
  const auto names_the_cache = testing::HasSubstr("without --kv-dtype fp8");
  EXPECT_THAT(advice(true, "layer.1.attention.heads"), names_the_cache);
  EXPECT_THAT(advice(true, "layer.1.mlp.hidden"), testing::Not(names_the_cache));
  EXPECT_THAT(advice(false, "layer.1.attention.heads"), testing::Not(names_the_cache));
}

}  // namespace
}  // namespace lockstep::test
