// The whole job: the real window, controller, SSH servers and ranks. Then the program itself.

#include <QJsonDocument>
#include <QJsonObject>
#include <QProcess>
#include <QRegularExpression>
#include <csignal>

#include "engine/base/files.h"
#include "engine/base/units.h"
#include "tests/ui/real_job.h"
#include "ui/models/text.h"
#include "ui/models/wording.h"

namespace lockstep::test {
namespace {

/// Puts the tiny Llama in a Hugging Face cache as tiny/llama. It gets a long context and loses its end token, so that
/// a reply can last for as long as the test needs it to.
std::map<std::string, std::string> offline_hub(const TempFolder& home) {
  const std::string commit(40, 'a');
  const std::string model = "hub/models--tiny--llama/";
  home.write(model + "refs/main", commit);
  for (const char* file : {"chat_template.jinja", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}) {
    home.write(model + "snapshots/" + commit + "/" + file, read_file(fixture("llama") / file));
  }
  QJsonObject config = QJsonDocument::fromJson(read_file(fixture("llama/config.json")).c_str()).object();
  config.remove("eos_token_id");
  config["max_position_embeddings"] = 1 << 16;
  home.write(model + "snapshots/" + commit + "/config.json", QJsonDocument(config).toJson().toStdString());
  return {{"HF_HOME", home.path()}, {"HF_HUB_OFFLINE", "1"}};
}

int tokens_written(const Driver& console) {
  static const QRegularExpression progress(R"(· (\d+) tokens?$)");
  return progress.match(console.text("Conversation")).captured(1).toInt();
}

/// lockstep-console, with every process that it starts marked by the folder's name.
class ConsoleProgram : public QProcess {
 public:
  ConsoleProgram(const QStringList& arguments, bool with_display) {
    QProcessEnvironment variables = QProcessEnvironment::systemEnvironment();
    for (const char* name : {"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"}) variables.remove(name);
    if (with_display) variables.insert("QT_QPA_PLATFORM", "offscreen");
    variables.insert("XDG_CONFIG_HOME", ui::to_qt(folder_.path().native()));
    setProcessEnvironment(variables);
    setProcessChannelMode(MergedChannels);
    start(ui::to_qt(test::program("lockstep-console").native()), arguments);
  }

  std::vector<int> processes() const { return processes_mentioning(folder_.path()); }

  /// -1 if it crashed or does not end.
  int finish() { return waitForFinished(120'000) && exitStatus() == NormalExit ? exitCode() : -1; }

 private:
  TempFolder folder_;
};

}  // namespace

class JobTest : public QObject {
  Q_OBJECT

 private Q_SLOTS:
  void whole_job_over_ssh_with_a_frozen_rank() {
    const TempFolder folder;
    ClusterConsole console(offline_hub(folder));
    console.write_hostfile_in_window(folder.path() / "hosts");
    QCOMPARE(read_file(folder.path() / "hosts"), "node-a slots=2\nnode-b slots=2\n");

    console.press(QKeySequence("Ctrl+2"));
    console.type("Model", "tiny/llama");
    console.type("Context", "65536");
    console.click("Launch");
    EVENTUALLY(console.job().phase != ui::JobPhase::Launching);
    QCOMPARE(console.text("launch failure"), "");
    QVERIFY(console.text("job status").startsWith("Running\ntiny/llama · 4 ranks on 2 hosts"));

    console.type("Max tokens", "8");
    console.send_prompt("Hello");
    EVENTUALLY(console.button("Send") != nullptr);
    QVERIFY(console.text("Conversation").contains(QRegularExpression(R"(Token limit reached · \d+ tokens in, 8 out)")));

    console.type("Max tokens", "60000");
    console.send_prompt("Go on");
    EVENTUALLY(tokens_written(console) > 0);
    const qsizetype early_size = console.text("Conversation").size();
    EVENTUALLY(console.text("Conversation").size() > early_size + 20);
    EVENTUALLY(console.rows("Rank lanes").filter(QRegularExpression(R"(Step \d.* \| (before|in|after) )")).size() == 4);
    EVENTUALLY(console.rows("Memory of each rank").filter("MiB").size() == 4);
    EVENTUALLY(console.chart_lines().size() >= 4 && console.chart_lines().constLast() >= 2);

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
    console.click("Stop");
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

  void program_needs_no_display_to_explain_itself() {
    ConsoleProgram help({"--help"}, false);
    QCOMPARE(help.finish(), 0);
    QVERIFY(help.readAll().contains("--launch"));
    ConsoleProgram mistaken({"--ranks", "many"}, false);
    QCOMPARE(mistaken.finish(), 2);
    QVERIFY(mistaken.readAll().contains("--ranks"));
    ConsoleProgram blind({}, false);
    QCOMPARE(blind.finish(), 1);
    QVERIFY(blind.readAll().contains("no display"));
  }

  void signals_end_the_program_and_its_two_cpu_ranks() {
    for (const int signal : {SIGINT, SIGTERM}) {
      ConsoleProgram console({"--model", ui::to_qt(fixture("llama").native()), "--device", "cpu", "--launch"}, true);
      EVENTUALLY(console.processes().size() >= 5);  // With a relay, an agent and two ranks.
      QCOMPARE(::kill(static_cast<int>(console.processId()), signal), 0);
      QCOMPARE(console.finish(), 0);
      EVENTUALLY(console.processes().empty());
    }
  }

 private:
  /// The banner must name the rank, its host, and the collective at which its own recorder stopped.
  static void expect_stall(ClusterConsole& console, int rank, const char* host) {
    EVENTUALLY(console.text("verdict").startsWith(ui::phrase("Rank {} has stalled", rank)));
    const QString banner = console.text("verdict");
    const Record record = *ui::position(console.job().ranks.at(rank));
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
