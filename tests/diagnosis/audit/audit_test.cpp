#include "engine/diagnosis/audit/audit.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include <gmock/gmock.h>

#include "engine/base/hash.h"
#include "engine/inference/planner/planner.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/job/launch/placement.h"
#include "tests/inference/model/specs.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kSteps = 3;

/// A tile of some layer's MLP, as one GPU is about to compute it.
struct Work {
  int gpu;  ///< Its rank in the job's own split.
  int launch;
  int64_t step;
  int layer;
  int tile;
  bool starts_slice;
};

/// Stands in for a controller and its GPUs. It plans as the real one does, and a wrong tile spoils all that follows.
class SimulatedCluster final : public Controller {
 public:
  explicit SimulatedCluster(const std::vector<int>& gpus_of_hosts) {
    options.model = test::fixture("llama");
    options.hostfile = "simulated";
    options.faults.incident_folder = folder_.path();
    int count = 0;
    for (const int gpus : gpus_of_hosts) {
      // Their ports alone tell them apart.
      options.hosts.push_back({.name = "node", .port = std::ssize(devices) + 1});
      std::vector<DeviceInfo>& own = devices.emplace_back();
      for (int index = 0; index < gpus; ++index) {
        own.push_back({DeviceKind::Cuda, index, "A10", std::to_string(count++), 0, int64_t{1} << 36});
      }
    }
  }

  AuditReport audit() {
    const AuditClient client{*this, events_, [&](const Event& event) { show(event); }, [](const std::string&) {},
                             [&] { return launches == cancel_at_launch; }};
    AuditReport report = run_audit(options, {Request{0, std::vector<TokenId>{1}}}, client);
    EXPECT_FALSE(running_);
    EXPECT_FALSE(events_.pop());
    return report;
  }

  void send(Command command) override {
    if (const auto* order = std::get_if<LaunchJob>(&command)) launch(order->options);
    if (std::holds_alternative<AnswerSecret>(command)) become_ready();
    if (const auto* group = std::get_if<RequestGroup>(&command)) run(group->requests.at(0));
    if (std::holds_alternative<StopJob>(command) && std::exchange(running_, false)) events_.push(JobEnded{});
  }

  JobOptions options;
  std::vector<std::vector<DeviceInfo>> devices;
  std::function<bool(const Work&)> errs = [](const Work&) { return false; };
  std::function<void(const Event&)> show = [](const Event&) {};
  std::optional<std::string> inexact;
  bool asks_secret = false;
  int crash_at_launch = -1;
  int cancel_at_launch = -1;
  int launches = 0;

 private:
  void launch(const JobOptions& given) {
    EXPECT_FALSE(running_);
    ++launches;
    std::vector<Placement> placements;
    for (const Host& host : job_hosts(given)) {
      std::ranges::move(place_on_host(given, host, devices.at(host.port.value_or(1) - 1)),
                        std::back_inserter(placements));
    }
    plan_ = make_plan(model_, placements, given.plan);
    events_.push(JobPlanned{plan_});
    running_ = !plan_.misfit;
    if (plan_.misfit) return events_.push(JobEnded{Failure{ErrorKind::BadInput, *plan_.misfit}});
    asks_secret ? events_.push(SecretQuestion{}) : become_ready();
  }

  void become_ready() { events_.push(JobReady{{.inexact = inexact}}); }

  void run(const Request& request) {
    if (launches == crash_at_launch) {
      return events_.push(
          JobStatus{JobPhase::Ready, JobCondition::Failed, Verdict{VerdictKind::Exited, {0}, {1, 2}}, "file"});
    }
    uint64_t damage = 0;
    for (int64_t step = 0; step < kSteps; ++step) {
      std::vector<StepTraced> traces;
      for (const RankPlan& rank : plan_.ranks) traces.push_back({rank.rank, step});
      for (const StagePlan& stage : plan_.stages) {
        for (int layer = stage.layers.begin; layer < stage.layers.end; ++layer) {
          const uint64_t input = damage;
          for (int rank = stage.ranks.begin; rank < stage.ranks.end; ++rank) {
            PartDigest& part = traces[rank].parts.emplace_back(compute(rank, step, layer, input, damage));
            if (request.tracing.value_or(Tracing{}).detailed_step != step) part.tiles.clear();
          }
        }
      }
      // The leader's come first, and the answer's end before the others.
      events_.push(traces[plan_.leader()]);
      if (step + 1 == kSteps) events_.push(SequenceFinished{});
      for (const StepTraced& trace : traces) {
        if (trace.rank != plan_.leader()) events_.push(trace);
      }
    }
  }

  PartDigest compute(int rank, int64_t step, int layer, uint64_t input, uint64_t& damage) const {
    PartDigest part{.site = {SiteKind::MlpHidden, layer},
                    .columns = layout_of(config_, plan_, rank).shard().own(test::mlp_of(config_).width, kTile),
                    .tile_columns = kTile};
    const int gpu = std::stoi(plan_.ranks[rank].device.uuid);
    for (int column = part.columns.begin; column < part.columns.end; column += kTile) {
      const bool wrong = errs({gpu, launches, step, layer, column / kTile, column == part.columns.begin});
      const uint64_t error = wrong ? hash_combine(gpu + 1, column) : 0;
      part.digest += part.tiles.emplace_back(hash_combine(hash_combine(input, column), error));
      damage += error;
    }
    return part;
  }

  test::TempFolder folder_;
  ModelDescription model_ = describe_model(test::fixture("llama"), WeightSource::None);
  ModelConfig config_ = parse_model_config(model_.config_json);
  Queue<Event> events_;
  JobPlan plan_;
  bool running_ = false;
};

Verdict verdict_of(SimulatedCluster& cluster) {
  const AuditReport report = cluster.audit();
  EXPECT_EQ(report.outcome, AuditOutcome::Faulty) << report.summary;
  return report.verdict.value_or(Verdict{});
}

void for_each_layout(const std::function<void(const std::vector<int>& hosts, int stages, int ranks)>& check) {
  for (const std::vector<int>& hosts : {std::vector{2}, {3}, {4}, {1, 1}, {2, 1}, {1, 2, 1}, {2, 2}, {4, 3}}) {
    const int ranks = std::accumulate(hosts.begin(), hosts.end(), 0);
    for (int stages = 1; stages <= std::min(ranks, 3); ++stages) {
      SCOPED_TRACE(fmt::format("hosts {} in {} stages", testing::PrintToString(hosts), stages));
      check(hosts, stages, ranks);
    }
  }
}

TEST(Audit, AHealthyJobTakesTwoReplaysInWhichNoGpuComputesATileTwice) {
  for_each_layout([](const std::vector<int>& hosts, int stages, int /*ranks*/) {
    SimulatedCluster cluster(hosts);
    cluster.options.plan.stages = stages;
    std::set<std::tuple<int, int64_t, int, int>> done;
    cluster.errs = [&](const Work& work) {
      EXPECT_TRUE(done.emplace(work.gpu, work.step, work.layer, work.tile).second);
      return false;
    };
    const AuditReport report = cluster.audit();
    EXPECT_EQ(report.outcome, AuditOutcome::Agreed);
    EXPECT_THAT(report.summary, HasSubstr("of 3 steps. Two different ranks computed each column"));
    EXPECT_EQ(cluster.launches, 2);
  });
}

TEST(Audit, NamesAGpuThatErrsAtTheStartOfItsSliceOrOnlyOnceOrAlways) {
  for_each_layout([](const std::vector<int>& hosts, int stages, int ranks) {
    for (int faulty = 0; faulty < ranks; ++faulty) {
      const std::map<std::string, std::function<bool(const Work&)>> faults{
          {"start", [](const Work& work) { return work.starts_slice; }},
          {"once", [](const Work& work) { return work.launch == 1; }},
          {"always", [](const Work&) { return true; }}};
      for (const auto& fault : faults) {
        if (fault.first == "always" && ranks == 2) continue;
        SimulatedCluster cluster(hosts);
        cluster.options.plan.stages = stages;
        cluster.errs = [&](const Work& work) { return work.gpu == faulty && work.step == 1 && fault.second(work); };
        const Verdict verdict = verdict_of(cluster);
        EXPECT_THAT(verdict.ranks, ElementsAre(faulty)) << fault.first << ": " << verdict.message;
        EXPECT_EQ(verdict.step, 1);
      }
    }
  });
}

TEST(Audit, TwoGpusThatEachRepeatThemselvesAreATie) {
  SimulatedCluster cluster({2});
  cluster.errs = [](const Work& work) { return work.gpu == 1 && work.step == 2 && work.layer == 3; };
  const Verdict verdict = verdict_of(cluster);
  EXPECT_THAT(verdict.ranks, IsEmpty());
  EXPECT_THAT(verdict.message, HasSubstr("step 2, layer 3"));
  EXPECT_THAT(verdict.message, HasSubstr("It is a tie"));
}

TEST(Audit, OneRankCanOnlyBeCaughtContradictingItself) {
  SimulatedCluster cluster({1});
  cluster.errs = [](const Work&) { return true; };
  const AuditReport report = cluster.audit();
  EXPECT_EQ(report.outcome, AuditOutcome::Agreed);
  EXPECT_THAT(report.summary, HasSubstr("repeats itself, but not that it is right"));
  cluster.errs = [](const Work& work) { return work.launch == 4 && work.tile == 2; };
  EXPECT_THAT(verdict_of(cluster).ranks, ElementsAre(0));
}

TEST(Audit, UnlikeGpusAreNotComparedButAnOddOneAmongLikeOnesIs) {
  SimulatedCluster cluster({3});
  cluster.errs = [](const Work& work) { return work.gpu == 2; };
  cluster.inexact = "Rank 2 rounds differently.";
  EXPECT_THAT(verdict_of(cluster).ranks, ElementsAre(2));

  cluster.devices[0][2].name = "H100";
  for (const bool fingerprints_differ : {true, false}) {
    if (!fingerprints_differ) cluster.inexact.reset();
    const AuditReport report = cluster.audit();
    EXPECT_EQ(report.outcome, AuditOutcome::Incomparable);
    EXPECT_THAT(report.summary, HasSubstr("cannot be compared"));
    EXPECT_THAT(report.summary, HasSubstr("ranks 0–1: A10; rank 2: H100"));
    EXPECT_FALSE(report.verdict);
  }
}

TEST(Audit, AReplayThatFailsGivesItsVerdictWithTheJobsOwnNumbers) {
  SimulatedCluster cluster({3});
  cluster.crash_at_launch = 2;
  const AuditReport report = cluster.audit();
  const Verdict verdict = report.verdict.value_or(Verdict{});
  EXPECT_EQ(verdict.kind, VerdictKind::Exited);
  EXPECT_THAT(verdict.ranks, ElementsAre(1));
  EXPECT_THAT(verdict.waiting, ElementsAre(0, 2));
  EXPECT_EQ(report.incident, "file");
}

TEST(Audit, ASplitThatDoesNotFitIsPassedOver) {
  SimulatedCluster cluster({2});
  cluster.options.plan = {.context = 512, .kv_tokens = 1 << 26, .shard_ratios = {1000, 1}};
  const std::vector<Placement> placements{{"node", cluster.devices[0][0]}, {"node", cluster.devices[0][1]}};
  const JobPlan plan =
      make_plan(describe_model(test::fixture("llama"), WeightSource::None), placements, cluster.options.plan);
  cluster.devices[0][0].free_bytes = plan.ranks[0].memory.total_bytes();
  cluster.devices[0][1].free_bytes = plan.ranks[0].memory.total_bytes() * 3 / 4;
  const AuditReport report = cluster.audit();
  EXPECT_EQ(report.outcome, AuditOutcome::Agreed);
  EXPECT_THAT(report.replays,
              ElementsAre(HasSubstr("own split"), HasSubstr("does not fit"), HasSubstr("split to fit")));
  EXPECT_THAT(report.summary, HasSubstr("some kept some of their columns"));

  cluster.devices[0][0].free_bytes = 1;
  EXPECT_THAT([&] { cluster.audit(); }, test::FailsWith(ErrorKind::BadInput, "too much"));
}

TEST(Audit, QuestionsReachTheUserAndCancellingStopsTheJob) {
  SimulatedCluster cluster({2});
  cluster.asks_secret = true;
  cluster.show = [&](const Event& event) {
    if (std::holds_alternative<SecretQuestion>(event)) cluster.send(AnswerSecret{"node", "word"});
  };
  EXPECT_EQ(cluster.audit().outcome, AuditOutcome::Agreed);
  cluster.cancel_at_launch = 4;
  EXPECT_EQ(cluster.audit().outcome, AuditOutcome::Cancelled);
  EXPECT_EQ(cluster.launches, 4);
}

}  // namespace
}  // namespace lockstep
