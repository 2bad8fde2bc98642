// The whole job: the real window, controller, SSH servers and ranks.

#include <QApplication>
#include <QClipboard>
#include <QComboBox>
#include <QJsonDocument>
#include <QJsonObject>
#include <QRegularExpression>
#include <QTabBar>
#include <csignal>

#include "engine/base/units.h"
#include "engine/os/files.h"
#include "tests/ui/real_job.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"

namespace lockstep::test {
namespace {

/// Puts the tiny Llama in a Hugging Face cache as tiny/llama. It gets a long context and never chooses its EOS token,
/// so that a reply can last for as long as the test needs it to.
std::map<std::string, std::string> offline_hub(const TempFolder& home) {
  const std::string commit(40, 'a');
  const std::string model = "hub/models--tiny--llama/";
  home.write(model + "refs/main", commit);
  for (const char* file : {"chat_template.jinja", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}) {
    home.write(model + "snapshots/" + commit + "/" + file, read_file(fixture("llama") / file));
  }
  QJsonObject config = QJsonDocument::fromJson(read_file(fixture("llama/config.json")).c_str()).object();
  config["suppress_tokens"] = config["eos_token_id"];
  config["max_position_embeddings"] = 1 << 16;
  home.write(model + "snapshots/" + commit + "/config.json", QJsonDocument(config).toJson().toStdString());
  return {{"HF_HOME", home.path()}, {"HF_HUB_OFFLINE", "1"}};
}

JobOptions tiny_job() { return {.model = fixture("llama"), .ranks = 2, .device = DeviceKind::Cpu}; }

int tokens_written(const Driver& console) {
  static const QRegularExpression progress(R"(· (\d+) tokens?$)");
  return progress.match(console.transcript()).captured(1).toInt();
}

}  // namespace

class JobTest : public QObject {
  Q_OBJECT

 private Q_SLOTS:
  void whole_job_over_ssh_with_a_frozen_rank() {
    const TempFolder folder;
    ClusterConsole console(offline_hub(folder));
    console.write_hostfile_in_window(folder.path() / "hosts");
    QCOMPARE(read_file(folder.path() / "hosts"), "node-a slots=2\nnode-b slots=2\n");
    EVENTUALLY(console.rows("Hosts of the hostfile").filter("Reachable").size() == 2);
    console.click("Test connections");
    // The form's model is not in their cache.
    EVENTUALLY(console.rows("Hosts of the hostfile").filter("Warning: model").size() == 2);
    for (const ui::ClusterRow& host : console.session().cluster.rows()) {
      QVERIFY(std::ranges::count(host.findings.checks, "ssh", &HostCheck::name) == 1 &&
              host.findings.checks.size() > 3);
    }

    console.press(QKeySequence("Ctrl+2"));
    console.click("Browse…");
    console.find<QComboBox>("Host to browse").setCurrentText("node-b");
    console.find<QTabBar>("Source").setCurrentIndex(1);
    console.choose("tiny/llama");
    console.type("Context", "65536");
    console.click("Launch");
    EVENTUALLY(console.job().phase != JobPhase::Launching);
    QCOMPARE(console.text("launch failure"), "");
    QVERIFY(console.text("job status").startsWith("Running\ntiny/llama · 4 ranks on 2 hosts"));

    console.click("Options");
    console.type("Max tokens", "8");
    console.send_prompt("Hello");
    EVENTUALLY(console.button("Send") != nullptr);
    QVERIFY(console.transcript().contains(QRegularExpression(R"(Token limit reached · \d+ tokens in, 8 out)")));

    console.type("Max tokens", "60000");
    console.send_prompt("Go on");
    EVENTUALLY(tokens_written(console) > 0);
    const qsizetype early_size = console.transcript().size();
    EVENTUALLY(console.transcript().size() > early_size + 20);
    EVENTUALLY(console.rows("Rank lanes").filter(QRegularExpression(R"(Step \d.* \| (before|in|after) )")).size() == 4);
    EVENTUALLY(console.rows("Memory of each rank").filter("MiB").size() == 4);
    EVENTUALLY(console.chart_values("Memory in use over time").size() >= 4);

    console.press(QKeySequence("Ctrl+Shift+T"));
    EVENTUALLY(console.rows("Collectives of the lane").filter("all-gather").size() > 10);
    console.press(QKeySequence("Ctrl+3"));

    console.signal_rank(3, SIGSTOP);
    expect_stall(console, 3, "node-b");
    if (QTest::currentTestFailed()) return;

    const int tokens_before = tokens_written(console);
    console.signal_rank(3, SIGCONT);
    EVENTUALLY(console.text("verdict").isEmpty() && tokens_written(console) > tokens_before);

    console.signal_rank(1, SIGSTOP);
    expect_stall(console, 1, "node-a");
    if (QTest::currentTestFailed()) return;

    const auto ranks_alive = [&] {
      const std::vector<int> running = console.remote_processes();
      return std::ranges::count_if(console.job().ranks, [&](const ui::RankState& rank) {
        return std::ranges::count(running, rank.status.value().process_id) > 0;
      });
    };
    QCOMPARE(ranks_alive(), 4);
    console.click("Stop job");
    EVENTUALLY(!console.job().active());
    QCOMPARE(console.text("job status"), "Stopped\n4 ranks ended. No process remains.");
    QCOMPARE(ranks_alive(), 0);
    EVENTUALLY(console.remote_processes().empty());
    QCOMPARE(console.text("Prompt"), "Go on");
  }

  void unknown_keys_are_asked_about_and_a_missing_model_is_named() {
    const TempFolder folder;
    ClusterConsole console(offline_hub(folder));
    write_file_atomically(console.known_hosts_file(), "");
    console.write_hostfile_in_window(folder.path() / "hosts");
    console.press(QKeySequence("Ctrl+2"));
    console.type("Model", "tiny/absent");
    console.click("Launch");
    EVENTUALLY(console.question().contains("SHA256:"));
    const auto trust_all_until_the_end = [&] {
      if (!console.question().isEmpty()) console.click("Trust and connect");
      return !console.job().active();
    };
    QVERIFY(eventually(trust_all_until_the_end));
    QVERIFY(console.text("launch failure").contains("tiny/absent"));
    QVERIFY(read_file(console.known_hosts_file()).find("ssh-ed25519") != std::string::npos);
    EVENTUALLY(console.remote_processes().empty());
  }

  void first_run_answers_in_two_clicks_and_the_conversation_reopens() {
    LocalConsole console(tiny_job());
    console.click("Run on this computer");
    console.click("What is the capital of France?");
    EVENTUALLY(console.transcript().contains(" out · first in "));
    const QString transcript = console.transcript();
    console.click("Probabilities");
    EVENTUALLY(console.text("token status").contains("The model's own probabilities"));
    QCOMPARE(console.rows("Token probabilities").size(),
             console.session().conversation.turns().at(0).replies.at(0).tokens);
    console.reopen();
    console.press(QKeySequence("Ctrl+H"));
    console.choose("What is the capital");
    EVENTUALLY(console.transcript() == transcript);
  }

  void a_plan_that_does_not_fit_says_so_before_and_after_launch_and_can_be_overridden() {
    LocalConsole console(tiny_job());
    console.press(QKeySequence("Ctrl+2"));
    EVENTUALLY(console.rows("Plan and progress of ranks").filter("Fits").size() == 2);
    console.click("More options");
    console.type("Memory limit", "1MiB");
    EVENTUALLY(console.rows("Plan and progress of ranks").filter("Does not fit").size() == 2);
    const QString foreseen = console.text("launch failure");
    QVERIFY(foreseen.startsWith("The job does not fit") && foreseen.contains("1.0 MiB"));
    console.click("Launch");
    EVENTUALLY(console.job().end.has_value());
    QCOMPARE(console.text("launch failure"), foreseen);
    console.click("Launch even if it seems not to fit");
    console.launch();
  }

  void a_drilled_stall_has_evidence_and_a_restart_finishes_the_same_answer() {
    LocalConsole console(tiny_job());
    console.launch();
    console.command("drill stall");
    EVENTUALLY(console.text("verdict").startsWith("Rank 1 has stalled"));
    QVERIFY(console.transcript().contains("Held up"));
    console.click("Evidence");
    EVENTUALLY(console.rows("Ranks by position").value(0).startsWith("1 | Suspect | Step 12"));
    QVERIFY(console.rows("Ranks by collective").at(1).endsWith("Missing") &&
            console.rows("Ranks by collective").at(0).endsWith("Inside"));
    QVERIFY(console.text("Evidence").contains(ui::to_qt(console.home().path().native()) + "/state/lockstep/incidents"));
    console.click("Copy report");
    EVENTUALLY(QApplication::clipboard()->text().contains("step 12"));
    const QString incident = ui::to_qt(console.job().incident.value());
    console.click("Restart");
    const ui::Conversation& conversation = console.session().conversation;
    EVENTUALLY(!conversation.busy());
    const ui::Turn resumed = conversation.turns().at(0);
    QVERIFY(resumed.replies.at(0).state == ui::ReplyState::Limited && resumed.replies.at(0).tokens == 36);

    ui::FieldValues same = resumed.options;
    same["seed"] = QString::number(resumed.replies.at(0).figures.value().seed);
    console.session().conversation.ask_again(0, resumed.prompt, same, true);
    EVENTUALLY(!conversation.busy());
    QCOMPARE(conversation.turns().at(0).replies.at(0).text, resumed.replies.at(0).text);

    console.reopen({}, {.incident = incident});
    EVENTUALLY(console.text("Evidence").startsWith("Rank 1 has stalled"));
  }

  void an_audit_names_the_rank_that_miscomputes() {
    JobOptions job = tiny_job();
    job.ranks = 3;
    LocalConsole console(job);
    console.launch();
    console.click_cell("Rank lanes", 1, ui::RankModel::LaneColumn);
    console.command("drill miscompute");
    EVENTUALLY(console.transcript().contains("36 out"));
    console.command("audit last prompt");
    console.click("Stop and audit");
    EVENTUALLY(console.text("audit").startsWith("The audit"));
    QVERIFY2(console.text("audit").startsWith("The audit found a fault\nRank 1"), qPrintable(console.text("audit")));
    EVENTUALLY(console.text("Evidence").startsWith("Rank 1 has diverged"));
  }

  void a_detached_job_keeps_its_batch_and_api_for_the_next_window() {
    LocalConsole console(tiny_job());
    console.launch();
    console.home().write("in/good.json", R"({"id": "good", "prompt": "Hello"})");
    console.home().write("in/bad.json", R"({"id": "bad"})");
    console.press(QKeySequence("Ctrl+6"));
    console.type("Input folder", (console.home().path() / "in").c_str());
    console.type("Output folder", (console.home().path() / "out").c_str());
    console.type("Max tokens", "4");
    console.click("Run batch");
    EVENTUALLY(console.text("batch status").startsWith("Done · 1 answered, 0 finished earlier, 1 failed, 0 to go"));
    QVERIFY(console.rows("Errors of the batch").value(0).contains("bad.json"));
    QVERIFY(std::filesystem::exists(console.home().path() / "out/good.json"));
    console.type("Port", "0");
    console.click("Start serving");
    console.click("Copy address");
    const QString address = QApplication::clipboard()->text();
    QVERIFY(address.startsWith("http://127.0.0.1:") && address.endsWith("/v1"));

    console.press(QKeySequence("Ctrl+Shift+D"));
    EVENTUALLY(console.text("message").contains("runs on"));
    console.reopen();
    console.press(QKeySequence("Ctrl+J"));
    console.choose("");
    EVENTUALLY(console.job().phase == JobPhase::Ready);
    console.press(QKeySequence("Ctrl+6"));
    QCOMPARE(console.text("api status"), "Serving · " + address);
    console.click("Stop job");
    QVERIFY(console.question().contains(address.chopped(3)));
    console.click("Stop anyway");
    EVENTUALLY(console.text("job status") == "Stopped\n2 ranks ended. No process remains.");
  }

 private:
  /// The banner must name the rank, its host, and the collective at which its own recorder stopped.
  static void expect_stall(ClusterConsole& console, int rank, const char* host) {
    EVENTUALLY(console.text("verdict").startsWith(ui::phrase("Rank {} has stalled", rank)));
    const QString banner = console.text("verdict");
    const Record record = *console.job().ranks.at(rank).position();
    const Verdict verdict = console.job().verdict.value();
    QVERIFY2(banner.contains(ui::phrase("Rank {} ({}, CPU)", rank, host)), qPrintable(banner));
    const int64_t collective = verdict.collective.value_or(-1);
    QVERIFY2(banner.contains(ui::phrase(" {} (step ", format_count(collective))), qPrintable(banner));
    if (record.left_ns == 0) {
      QCOMPARE(collective, record.collective);
      QVERIFY2(banner.contains(ui::to_qt(describe(record.site))), qPrintable(banner));
    } else {  // It froze between steps, having finished every collective that it knew of.
      QVERIFY(collective >= record.collective && verdict.step <= record.step + 1);
    }
    QVERIFY(!verdict.waiting.empty());
    QVERIFY(console.rows("Rank lanes").at(rank).contains("Suspect"));
    QVERIFY(console.rows("Rank lanes").at(verdict.waiting.front()).contains("Waiting"));
  }
};

}  // namespace lockstep::test

QTEST_MAIN(lockstep::test::JobTest)
#include "job_test.moc"
