#include "tests/ui/scripted.h"

namespace lockstep::test {
namespace {

class ScriptedClient : public JobClient {
 public:
  explicit ScriptedClient(Script& script) : script_(script) {}
  void send(Command command) override { script_.commands.push_back(std::move(command)); }
  void detach() override { ++script_.detach_calls; }
  void serve(std::optional<ApiOptions> options) override { script_.api_orders.push_back(std::move(options)); }
  void run_batch(BatchOptions options) override { script_.batches.push_back(std::move(options)); }
  void stop_batch() override { ++script_.stop_batch_calls; }

 private:
  Script& script_;
};

class ScriptedQuery : public Controller {
 public:
  explicit ScriptedQuery(Recording& recording) : recording_(recording) {}
  ~ScriptedQuery() override { recording_.commands.clear(); }

  void send(Command command) override {
    if (std::holds_alternative<StopJob>(command)) recording_.post(JobEnded{});
    recording_.commands.push_back(std::move(command));
  }

 private:
  Recording& recording_;
};

}  // namespace

JobPlan two_host_plan(DeviceKind device) {
  JobPlan plan{.context = 2048, .kv_tokens = 8192, .stages = {{{0, 2}, {0, 6}}, {{2, 4}, {6, 12}}}};
  for (int rank = 0; rank < 4; ++rank) {
    plan.ranks.push_back(
        {.rank = rank,
         .host = rank < 2 ? "node-a" : "node-b",
         .device = {.kind = device, .index = rank % 2, .total_bytes = 1024 * kMebibyte},
         .stage = rank / 2,
         .memory = {400 * kMebibyte, 200 * kMebibyte, 60 * kMebibyte, 40 * kMebibyte, 1024 * kMebibyte}});
  }
  return plan;
}

RankStatus running_rank(int rank) {
  const Record record{.collective = 1842, .step = 57, .site = {SiteKind::MlpOutput, 2}};
  return {.rank = rank,
          .recorder = {.phase = RankPhase::Running, .records = {record}},
          .memory = DeviceUsage{1024 * kMebibyte, 900 * kMebibyte, 650 * kMebibyte}};
}

Verdict stall_verdict() {
  return {.ranks = {2},
          .waiting = {0, 1, 3},
          .message =
              "Rank 2 (node-b, CPU) has not entered all-gather 1,842 (step 57, layer 2, MLP output). "
              "Ranks 0–1, 3 have waited 14 s.",
          .evidence = {"Its process is stopped by a signal.", "Its last heartbeat was 14 s ago."},
          .advice = "Continue it, or restart the job."};
}

JobStatus status_with(Verdict verdict, JobCondition condition) {
  return {JobPhase::Ready, condition, std::move(verdict)};
}

void Script::adapt(ui::Services& services) {
  services.open_job = [this](JobHandlers given) {
    handlers = std::move(given);
    return std::make_unique<ScriptedClient>(*this);
  };
  services.attach_to_job = [this, open = services.open_job](JobHandlers given, const ControllerPlace&,
                                                            const std::string& id) {
    attached_id = id;
    return open(std::move(given));
  };
  services.make_controller = [this](EventSink sink) {
    return std::make_unique<ScriptedQuery>(queries_.emplace_back(Recording{{std::move(sink)}}));
  };
  services.find_jobs = [jobs = running_jobs](const std::vector<ControllerPlace>& places, const std::stop_token&) {
    return std::vector<JobsFound>{{places.front(), jobs}};
  };
  services.notify_desktop = [this](const QString&, const QString&) { ++notifications; };
  services.now_seconds = [this] { return clock_seconds.load(); };
}

Recording& Script::query(LaunchGoal goal) {
  Recording* found = nullptr;
  const auto has_begun = [&] {
    for (Recording& recording : queries_) {
      const std::vector<LaunchJob> orders = recording.sent<LaunchJob>();
      if (orders.empty() || std::holds_alternative<StopJob>(recording.commands.back())) continue;
      if (orders.back().goal == goal) found = &recording;
    }
    return found != nullptr;
  };
  if (!eventually(has_begun)) throw std::runtime_error("The window does not ask the hosts");
  return *found;
}

QJsonObject conversation_of(const ui::Turn& turn, int times) {
  ui::TurnTree tree;
  for (int place = 0; place < times; ++place) tree.branch(place, turn);
  return tree.to_document();
}

ScriptedConsole::ScriptedConsole(const JobOptions& given, bool first_run)
    : Driver([this](ui::Services& services) { adapt(services); }, {given}) {
  if (!first_run) Q_EMIT session().page_wanted(ui::Page::Launch);
  if (given.hostfile) eventually([&] { return !session().hostfile.obstacle().contains("being read"); });
}

void ScriptedConsole::play(Event event) {
  post(std::move(event));
  session().job.link().drain();
  QCoreApplication::processEvents();
}

void ScriptedConsole::play(const JobSummary& summary) {
  post(summary);
  session().job.link().drain();
  QCoreApplication::processEvents();
}

void ScriptedConsole::become_ready(JobReady ready) {
  post(JobStatus{JobPhase::Ready});
  play(std::move(ready));
}

void ScriptedConsole::begin_restart(const JobRestarting& restart) {
  post(restart);
  play(JobStatus{.phase = JobPhase::Launching, .restart = restart});
}

void ScriptedConsole::launch(RankReady model, JobPlan plan) {
  click("Launch");
  post(JobPlanned{std::move(plan)});
  become_ready({std::move(model)});
}

void ScriptedConsole::converse(const QString& prompt, const std::string& answer) {
  send_prompt(prompt);
  play(SequenceFinished{.request = last_request(),
                        .text = answer,
                        .prompt_tokens = {1, 2},
                        .tokens = {3, 4, 5},
                        .reason = FinishReason::Stop,
                        .seed = 7,
                        .first_token_seconds = 0.25,
                        .decode_seconds = 0.5});
}

}  // namespace lockstep::test
