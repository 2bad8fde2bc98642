#include "tests/ui/scripted.h"

#include "ui/models/job.h"

namespace lockstep::test {
namespace {

class RecordingController : public Controller {
 public:
  explicit RecordingController(std::vector<Command>& commands) : commands_(commands) {}
  void send(Command command) override { commands_.push_back(std::move(command)); }

 private:
  std::vector<Command>& commands_;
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

ui::ControllerFactory Script::factory() {
  return [this](EventSink sink) {
    sink_ = std::move(sink);
    return std::make_unique<RecordingController>(commands_);
  };
}

void ScriptedConsole::play(Event event) {
  bool handled = false;
  const QObject listener;
  QObject::connect(window().findChild<ui::Job*>(), &ui::Job::received, &listener, [&] { handled = true; });
  post(std::move(event));
  if (!eventually([&] { return handled; })) throw std::runtime_error("The window does not read its events");
  QCoreApplication::processEvents();
}

void ScriptedConsole::launch(RankReady model, JobPlan plan) {
  click("Launch");
  post(JobPlanned{std::move(plan)});
  play(JobReady{std::move(model)});
}

}  // namespace lockstep::test
