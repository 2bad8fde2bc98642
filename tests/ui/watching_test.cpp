// The monitor, the timeline, the log and the diagnosis, against a scripted controller.

#include <QApplication>
#include <QClipboard>
#include <QComboBox>
#include <QTableView>

#include "engine/os/files.h"
#include "tests/ui/scripted.h"
#include "tests/ui/simulated_job.h"
#include "ui/item_models/standing.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"
#include "ui/widgets/charts/timeline_view.h"

namespace lockstep::test {

class WatchingTest : public QObject {
  Q_OBJECT

 private Q_SLOTS:
  void lanes_tell_computing_from_communicating_and_waiting() {
    ScriptedConsole console;
    console.launch();
    Telemetry telemetry{{running_rank(0), running_rank(1), running_rank(2)}};
    telemetry.ranks[1].recorder.records[0].entered_ns = 1;
    telemetry.ranks[2].recorder.records[0].entered_ns = 1;
    telemetry.ranks[2].unmoved_seconds = 1;
    console.play(telemetry);
    QCOMPARE(console.rows("Rank lanes"),
             QStringList({"Rank 0 | node-a · CPU | Computing | Step 57 · layer 2, MLP output | before all-gather 1,842",
                          "Rank 1 | node-a · CPU | Communicating | Step 57 · layer 2, MLP output | in all-gather 1,842",
                          "Rank 2 | node-b · CPU | Waiting | Step 57 · layer 2, MLP output | in all-gather 1,842",
                          "Rank 3 | node-b · CPU | Starting | No step yet"}));
  }

  void sites_lie_in_order_along_the_pass() {
    const JobPlan plan = two_host_plan();
    QCOMPARE(ui::pass_position(plan, {SiteKind::Embedding}), 1.0);
    QCOMPARE(ui::pass_position(plan, {SiteKind::AttentionHeads, 0}), 1.25);
    QCOMPARE(ui::pass_position(plan, {SiteKind::MlpOutput, 5}), 7.0);
    QCOMPARE(ui::pass_position(plan, {SiteKind::StageInput, 1}), 7.0);
    QCOMPARE(ui::pass_position(plan, {SiteKind::Logits}), 14.0);
  }

  void log_filters_copies_and_counts_what_it_drops() {
    ScriptedConsole console;
    console.launch();
    console.press(QKeySequence("Ctrl+L"));
    console.post(LogLine{"node-a", 1, "apples"});
    console.play(LogLine{"node-b", {}, "pears"});
    console.type("Filter the log", "RANK 1");
    console.click("Copy");
    QCOMPARE(QApplication::clipboard()->text().mid(8), "  node-a · rank 1  apples\n");

    console.type("Filter the log", "dropped");
    for (int flood = 0; flood < 3; ++flood) {
      for (int line = 0; line < 2004; ++line) console.post(LogLine{"node-a", 0, "noise"});
      console.play(LogLine{"node-a", 0, "noise"});
    }
    QVERIFY(console.rows("Log").constLast().endsWith("5 log lines came too fast and were dropped."));
    console.type("Filter the log", "");
    QVERIFY(console.rows("Log").size() <= ui::LogModel::kMostEntries);
  }

  void verdict_outlasts_stop() {
    ScriptedConsole console;
    console.launch();
    console.play(status_with(stall_verdict()));
    console.click("Stop job");
    console.post(JobStatus{JobPhase::Ready});
    console.play(JobEnded{.ended_ranks = 4});
    QCOMPARE(console.text("job status"), "Stopped\n4 ranks ended. No process remains.");
    QVERIFY(console.text("verdict").contains("Rank 2 (node-b"));
    console.click("Dismiss");
    QCOMPARE(console.text("verdict"), "");
  }

  void memory_is_the_gpu_or_the_process_or_unknown() {
    for (const DeviceKind device : {DeviceKind::Cpu, DeviceKind::Cuda}) {
      ScriptedConsole console;
      console.launch({}, two_host_plan(device));
      Telemetry telemetry{{running_rank(0), running_rank(1)}};
      telemetry.ranks[1].memory.reset();
      console.play(telemetry);
      QCOMPARE(console.rows("Memory of each rank").mid(0, 2),
               QStringList(
                   {device == DeviceKind::Cpu ? "Rank 0 | 650.0 MiB" : "Rank 0 | 0.9 / 1.0 GiB", "Rank 1 | unknown"}));
    }
  }

  void charts_stack_a_gpus_memory_and_count_tokens() {
    ScriptedConsole console;
    console.launch({}, two_host_plan(DeviceKind::Cuda));
    console.press(QKeySequence("Ctrl+4"));
    Telemetry telemetry{{running_rank(0), running_rank(2)}};
    telemetry.ranks[0].memory = {1024 * kMebibyte, 900 * kMebibyte, 690 * kMebibyte, 85};
    telemetry.ranks[1].recorder.kv_tokens_used = 2048;  // The leader's count: a quarter of the cache.
    console.play(JobSummary{});
    console.clock_seconds += 1000;
    console.post(JobSummary{.generated_tokens = 500'000, .waiting_sequences = 3, .running_sequences = 2});
    console.play(telemetry);
    // From the top: other processes, overhead, workspace, KV reserved, KV used, weights; and the line of what is in
    // use.
    EVENTUALLY(console.chart_values("Memory over time") == QList<double>({900, 690, 660, 600, 450, 400, 900}));
    EVENTUALLY(console.chart_values("Utilisation over time") == QList<double>{85});
    EVENTUALLY(console.chart_values("Queue over time") == QList<double>({5, 2}));
    EVENTUALLY(console.chart_values("Tokens a second over time") == QList<double>{500});
    console.click_cell("Ranks", 1);
    QVERIFY(console.chart_values("Memory over time").empty());
  }

  void silence_is_shown_and_breaks_a_bounded_history() {
    ScriptedConsole console;
    console.launch();
    Telemetry telemetry{{running_rank(0)}};
    const auto pass = [&](int seconds, bool alive) {
      for (int second = 0; second < seconds; second += 2) {
        console.clock_seconds += 2;
        if (alive) ++telemetry.ranks[0].recorder.heartbeat;
        console.play(telemetry);
      }
    };
    pass(400, true);
    pass(10, false);
    QVERIFY(console.rows("Rank lanes").value(0).contains("Silent for"));
    QCOMPARE(console.rows("Memory of each rank").value(0), "Rank 0 | unknown");
    pass(10, true);
    const auto runs =
        console.session().history.runs([](const ui::History::Sample& past) { return past.of(0).used_bytes; });
    QCOMPARE(runs.size(), 2U);
    QVERIFY(runs[0].front().x() >= -ui::History::kSpanSeconds && runs[1].back() == QPointF(0, 650 * kMebibyte));
  }

  void timeline_aligns_clocks_and_tells_waiting_from_communication() {
    ui::JobState job{{JobPhase::Ready}};
    job.adopt(two_host_plan());
    constexpr uint64_t kMs = 1'000'000;
    // Rank 1's clock is an hour ahead, and it comes 3 ms late to a collective that takes 1 ms.
    for (const auto& [rank, clock, entered] : {std::tuple{0, 1000 * kMs, 2 * kMs}, {1, 3'601'000 * kMs, 5 * kMs}}) {
      job.ranks[rank].heard_at_seconds = 10 + rank;
      job.ranks[rank].status = {
          .recorder = {.records = {{.collective = 1, .entered_ns = clock - kMs, .left_ns = clock},
                                   {.collective = 2, .entered_ns = clock + entered, .left_ns = clock + (6 * kMs)}}}};
    }
    ui::Timeline timeline;
    timeline.record(job);
    timeline.record(job);
    const auto milliseconds = [&](int rank) {
      const ui::Span span = timeline.last_spans(rank, 1).at(0);
      QList<int> edges;
      for (const double edge : {span.begin, span.entered, span.joined, span.end}) edges.push_back(qRound(edge * 1000));
      return edges;
    };
    QCOMPARE(milliseconds(0), QList<int>({9994, 9996, 9999, 10000}));
    QCOMPARE(milliseconds(1), QList<int>({9994, 9999, 9999, 10000}));
    QCOMPARE(timeline.spans(1, 0, 20).size(), 2U);
    QCOMPARE(timeline.gaps(), 0);
  }

  void timeline_zooms_pins_and_records_while_paused() {
    const SimulatedJob job(2, 2);
    ScriptedConsole console;
    console.launch({}, job.plan());
    console.play(job.running(1));
    console.press(QKeySequence("Ctrl+Shift+T"));
    auto& view = dynamic_cast<ui::TimelineView&>(console.find<QAbstractScrollArea>("Timeline"));
    const double fitted = view.visible_seconds();
    console.press(QKeySequence("W"));
    QVERIFY(view.visible_seconds() < fitted);
    console.press(QKeySequence("F"));
    QCOMPARE(view.visible_seconds(), fitted);
    for (const char* key : {"Down", "Down", "P", "A"}) console.press(QKeySequence(key));
    QVERIFY(view.paused() && view.lane_order() == std::vector<int>({1, 0, 2, 3}));
    const QStringList paused = console.rows("Collectives of the lane");
    console.play(job.running(2));
    console.press(QKeySequence("Down"));
    console.press(QKeySequence("Up"));
    QCOMPARE(console.rows("Collectives of the lane"), paused);
    console.click("Follow");
    QVERIFY(console.rows("Collectives of the lane").front().startsWith("all-gather 4,000"));
  }

  void selection_is_shared_and_reversible() {
    const TempFolder folder;
    ScriptedConsole console({.hostfile = folder.write("hosts", "node-a slots=2\nnode-b slots=2\n")});
    console.launch();
    console.post(LogLine{"node-a", 1, "apples"});
    console.play(LogLine{"node-b", 2, "pears"});
    console.click_cell("Rank lanes", 2, ui::RankModel::LaneColumn);
    const auto selected = [&](const char* table) {
      return console.find<QTableView>(table).selectionModel()->selectedIndexes().value(0).row();
    };
    QVERIFY(selected("Memory of each rank") == 2 && selected("Ranks") == 2 && selected("Hosts of the hostfile") == 1);
    console.play(Telemetry{{running_rank(0)}});
    QCOMPARE(selected("Ranks"), 2);
    console.press(QKeySequence("Ctrl+L"));
    console.click("Only rank 2");
    QVERIFY(console.rows("Log").size() == 1 && console.rows("Log").front().endsWith("pears"));
    console.click("Rank 2 selected  ×");
    QVERIFY(console.rows("Log").size() > 2 && selected("Ranks") == -1);
  }

  void verdict_stays_on_every_page_and_its_record_outlasts_it() {
    ScriptedConsole console;
    console.launch();
    Telemetry telemetry{{running_rank(0), running_rank(1), running_rank(2), running_rank(3)}};
    for (RankStatus& status : telemetry.ranks) status.recorder.records[0].site.index = status.rank < 2 ? 2 : 8;
    for (const int rank : {0, 1}) {
      telemetry.ranks[rank].recorder.records[0].collective = 1850;
      telemetry.ranks[rank].recorder.records[0].step = 58;
    }
    for (const int rank : {0, 1, 3}) telemetry.ranks[rank].recorder.records[0].entered_ns = 1;
    Verdict verdict = stall_verdict();
    verdict.collective = 1842;
    console.post(telemetry);
    console.post(LogLine{"node-b", 2, "its last words"});
    console.play(status_with(verdict));
    for (const char* keys : {"Ctrl+1", "Ctrl+2", "Ctrl+3", "Ctrl+4", "Ctrl+6"}) {
      console.press(QKeySequence(keys));
      QCOMPARE(console.text("verdict"), "Rank 2 has stalled\n" + ui::to_qt(verdict.message));
    }
    console.click("Copy report");
    EVENTUALLY(QApplication::clipboard()->text().contains("all-gather 1,842"));
    console.click("Evidence");
    for (const QString& text : {console.text("Evidence"), QApplication::clipboard()->text()}) {
      QVERIFY(text.contains("stopped by a signal") && text.contains("Continue it"));
    }
    QVERIFY(console.text("Evidence").contains("its last words") && console.text("Evidence").contains("heartbeat"));
    const QStringList groups = console.rows("Ranks by position");
    QVERIFY(groups.size() == 3 && groups[0].startsWith("2 | Suspect") && groups[1].startsWith("3 | Waiting") &&
            groups[2].startsWith("0–1 | Waiting"));
    QCOMPARE(console.rows("Ranks by collective"), QStringList({" | Inside", " | Inside", "Missing | ", "Inside | "}));

    console.post(status_with(verdict));
    console.play(JobStatus{JobPhase::Ready});
    QCOMPARE(console.text("verdict"), "");
    EVENTUALLY(console.text("Evidence").startsWith("No fault") && console.notifications == 1);
    QTest::keyClick(&console.find<QComboBox>("Case"), Qt::Key_Down);
    QCOMPARE(console.rows("Ranks by position"), groups);
    console.press(QKeySequence("Ctrl+L"));
    QCOMPARE(console.rows("Log").filter("all-gather 1,842").size(), 1);
  }

  void stages_that_have_finished_a_step_stand_behind_the_one_that_they_wait_for() {
    const SimulatedJob simulated(3, 2);
    ui::JobState job{{JobPhase::Ready}};
    job.adopt(simulated.plan());
    auto [telemetry, verdict] = simulated.stalled(1, 2, 4);
    job.verdict = verdict;
    job.condition = JobCondition::Stalled;
    for (const RankStatus& status : telemetry.ranks) job.ranks[status.rank].status = status;
    ui::GroupModel groups;
    groups.show(job);
    QCOMPARE(groups.rowCount(), 4);
    QVERIFY(groups.rows().front().ranks == std::vector{2} && groups.rows().back().ranks == std::vector<int>({0, 1}));
  }

  void incidents_are_saved_and_opened_and_bad_ones_refused() {
    ScriptedConsole console;
    console.launch();
    console.post(Telemetry{{running_rank(2)}});
    console.play(status_with(stall_verdict()));
    console.click("Evidence");
    for (const auto& [button, name] : {std::pair{"Save incident…", "kept.json"}, {"Save trace…", "trace.json"}}) {
      console.click(button);
      console.pick_file(console.home().path() / name);
      EVENTUALLY(console.text("message").contains(name));
    }
    QVERIFY(read_file(console.home().path() / "trace.json").find("traceEvents") != std::string::npos);
    console.reopen();
    console.press(QKeySequence("Ctrl+I"));
    console.pick_file(console.home().path() / "trace.json");
    EVENTUALLY(console.text("message").startsWith("The incident could not be opened"));
    console.press(QKeySequence("Ctrl+I"));
    console.pick_file(console.home().path() / "kept.json");
    EVENTUALLY(console.text("Evidence").startsWith("Rank 2 has stalled"));
    QCOMPARE(console.rows("Ranks by position").filter("Suspect").size(), 1);
  }

  void restart_keeps_a_running_job_and_relaunches_an_ended_one_without_its_drill() {
    ScriptedConsole console({.model = "a/b", .drill = Drill{}});
    console.launch();
    console.play(status_with(stall_verdict()));
    console.click("Restart");
    QVERIFY(!console.sent<RestartJob>().at(0).drill && console.sent<StopJob>().empty());
    console.begin_restart({1, "after the verdict 'stalled'."});
    QVERIFY(console.text("verdict").isEmpty() &&
            console.text("job status") == "Restarting\nafter the verdict 'stalled'.");
    console.play(status_with(stall_verdict(), JobCondition::Failed));
    console.command("restart without");
    QVERIFY(console.sent<RestartJob>().at(1).without_suspects);
    console.play(JobEnded{.ended_ranks = 4});
    console.click("Restart");
    const JobOptions again = console.sent<LaunchJob>().at(1).options;
    QVERIFY(again.model == "a/b" && !again.drill);
  }
};

}  // namespace lockstep::test

QTEST_MAIN(lockstep::test::WatchingTest)
#include "watching_test.moc"
