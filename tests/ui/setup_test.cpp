// The Cluster and Launch pages, and closing the window, against a scripted controller.

#include <QComboBox>
#include <QPlainTextEdit>

#include "engine/base/files.h"
#include "tests/ui/scripted.h"

namespace lockstep::test {

class SetupTest : public QObject {
  Q_OBJECT

 private Q_SLOTS:
  void first_launch_needs_one_click() {
    ScriptedConsole console({.default_cpu_ranks = 2});
    console.click("Launch");
    const JobOptions job = console.sent<LaunchJob>().at(0).options;
    QCOMPARE(job.model, "HuggingFaceTB/SmolLM2-135M-Instruct");
    QVERIFY(!job.hostfile && !job.ranks && !job.device && !job.plan.type && !job.plan.context && !job.plan.stages);
    QCOMPARE(job.default_cpu_ranks, 2);
    QVERIFY(!console.button("Launch")->isEnabled());
  }

  void form_changes_what_it_shows_and_keeps_the_rest() {
    ScriptedConsole console({.model = "given/model",
                             .device = DeviceKind::Cuda,
                             .plan = {.kv_tokens = 999},
                             .ssh_config = "my-config",
                             .drill = Drill{.rank = 1}});
    console.type("Model", " other/model ");
    console.type("Ranks on this computer", "3");
    console.type("Context", "128");
    console.type("Stages", "2");
    console.find<QComboBox>("Number type").setCurrentText("bfloat16");
    console.press(QKeySequence("Ctrl+R"));
    const JobOptions job = console.sent<LaunchJob>().at(0).options;
    QCOMPARE(job.model, "other/model");
    QVERIFY(job.ranks == 3 && job.plan.context == 128 && job.plan.stages == 2 && job.plan.type == DType::BFloat16);
    QVERIFY(job.device == DeviceKind::Cuda && job.plan.kv_tokens == 999 && job.ssh_config == "my-config" && job.drill);
  }

  void model_folder_and_hostfile_can_be_browsed_for() {
    const TempFolder folder;
    const auto hostfile = folder.write("hosts", "node-a slots=2\n");
    const auto model = folder.write("model/config.json", "{}").parent_path();
    ScriptedConsole console;
    console.click("Folder…");
    console.pick_file(model);
    console.press(QKeySequence::Open);
    console.pick_file(hostfile);
    QCOMPARE(console.text("Hostfile text"), "node-a slots=2\n");
    console.click("Launch");
    const JobOptions job = console.sent<LaunchJob>().at(0).options;
    QVERIFY(job.model == model && job.hostfile == hostfile);
  }

  void disabled_launch_says_why() {
    ScriptedConsole console;
    console.type("Model", "");
    QVERIFY(!console.button("Launch")->isEnabled());
    QCOMPARE(console.text("launch obstacle"), "Name a model first.");
    console.type("Model", "a/b");
    QVERIFY(console.button("Launch")->isEnabled());
    console.click("The hosts of a hostfile");
    QVERIFY(console.text("launch obstacle").contains("names no host"));
  }

  void hostfile_problems_appear_at_their_line() {
    ScriptedConsole console;
    console.press(QKeySequence("Ctrl+1"));
    console.type("Hostfile text", "ann@node-a slots=2 port=2222\nnode-b slots=many\nnode-c");
    QCOMPARE(console.rows("Hosts of the hostfile"),
             QStringList({"node-a | ann | 2222 | 2 (0–1) | 1", "node-c | default | default | every GPU | 3"}));
    const auto& editor = console.find<QPlainTextEdit>("Hostfile text");
    QCOMPARE(editor.extraSelections().size(), 1);
    QCOMPARE(editor.extraSelections().constFirst().cursor.blockNumber(), 1);
    QVERIFY(console.rows("Hostfile problems").value(0).startsWith("Line 2: 'many'"));
    console.press(QKeySequence("Ctrl+2"));
    QVERIFY(console.text("launch obstacle").contains("Line 2"));
  }

  void launch_saves_the_hostfile_first() {
    const TempFolder folder;
    const auto path = folder.write("hosts", "node-a\n");
    ScriptedConsole console({.hostfile = path});
    console.press(QKeySequence("Ctrl+1"));
    console.type("Hostfile text", "# mine\nnode-b slots=2\n");
    console.click("Save hostfile and launch");
    QCOMPARE(read_file(path), "# mine\nnode-b slots=2\n");
    QVERIFY(console.sent<LaunchJob>().at(0).options.hostfile == path);
  }

  void missing_hostfile_is_named() {
    const TempFolder folder;
    ScriptedConsole console({.hostfile = folder.path() / "absent"});
    console.window().launch();
    QVERIFY(console.text("hostfile error").contains("absent"));
    QVERIFY(console.sent<LaunchJob>().empty());
  }

  void unsaved_changes_survive_new_open_and_close() {
    const TempFolder folder;
    ScriptedConsole console;
    console.press(QKeySequence("Ctrl+1"));
    console.type("Hostfile text", "node-a");
    for (const char* keys : {"Ctrl+N", "Ctrl+O", "Ctrl+Q"}) {
      console.press(QKeySequence(keys));
      QVERIFY(console.question().startsWith("Save the changes"));
      console.click("Cancel");
      QCOMPARE(console.text("Hostfile text"), "node-a");
    }
    console.press(QKeySequence("Ctrl+Q"));
    console.click("Save");
    console.pick_file(folder.path() / "hosts");
    EVENTUALLY(!console.window().isVisible());
    QCOMPARE(read_file(folder.path() / "hosts"), "node-a");
  }

  void failed_save_keeps_the_text_and_the_window() {
    const TempFolder folder;
    ScriptedConsole console({.hostfile = folder.write("gone/hosts", "node-a\n")});
    std::filesystem::remove_all(folder.path() / "gone");
    console.press(QKeySequence("Ctrl+1"));
    console.type("Hostfile text", "node-b");
    console.window().close();
    console.click("Save");
    EVENTUALLY(console.text("hostfile error").contains("Cannot write"));
    QCOMPARE(console.text("Hostfile text"), "node-b");
  }

  void saving_asks_before_replacing_outside_changes() {
    const TempFolder folder;
    const auto path = folder.write("hosts", "node-a\n");
    ScriptedConsole console({.hostfile = path});
    console.press(QKeySequence("Ctrl+1"));
    console.type("Hostfile text", "ours");
    folder.write("hosts", "theirs");
    console.press(QKeySequence::Save);
    QVERIFY(console.question().contains("another program"));
    QCOMPARE(read_file(path), "theirs");
    console.click("Replace");
    EVENTUALLY(read_file(path) == "ours");
  }

  void shutting_down_rescues_unsaved_changes() {
    const TempFolder folder;
    ScriptedConsole console({.hostfile = folder.write("hosts", "node-a\n")});
    folder.write("hosts.unsaved", "earlier");
    console.press(QKeySequence("Ctrl+1"));
    console.type("Hostfile text", "node-b");
    console.press(QKeySequence::Open);  // Not even an open question holds it up.
    console.window().shut_down();
    EVENTUALLY(!console.window().isVisible());
    QCOMPARE(read_file(folder.path() / "hosts"), "node-a\n");
    QCOMPARE(read_file(folder.path() / "hosts.unsaved"), "earlier");
    QCOMPARE(read_file(folder.path() / "hosts.unsaved-2"), "node-b");
  }

  void launch_shows_each_stage_and_the_plan() {
    ScriptedConsole console;
    console.click("Launch");
    console.post(HostProgress{"node-a", HostStage::Connecting});
    console.post(HostProgress{"node-b", HostStage::Connecting});
    console.play(HostProgress{"node-a", HostStage::Downloading, "model.safetensors", kMebibyte, 4 * kMebibyte});
    QCOMPARE(console.rows("Progress of hosts"),
             QStringList({"node-a | Downloading 1.0 MiB of 4.0 MiB · model.safetensors", "node-b | Connecting"}));

    JobPlan plan = two_host_plan();
    plan.notes = {"The context was lowered."};
    console.post(JobPlanned{plan});
    console.play(Telemetry{{{.rank = 0, .recorder = {.phase = RankPhase::Loading}},
                            {.rank = 1, .recorder = {.phase = RankPhase::Joining}},
                            {.rank = 3, .recorder = {.phase = RankPhase::Idle}}}});
    QCOMPARE(console.rows("Plan and progress of ranks"),
             QStringList({"Rank 0 | node-a · CPU | 0–5 | Loading | 700.0 MiB of 1.0 GiB",
                          "Rank 1 | node-a · CPU | 0–5 | Joining | 700.0 MiB of 1.0 GiB",
                          "Rank 2 | node-b · CPU | 6–11 | Starting | 700.0 MiB of 1.0 GiB",
                          "Rank 3 | node-b · CPU | 6–11 | Ready | 700.0 MiB of 1.0 GiB"}));
    QVERIFY(console.text("plan notes").contains("The context was lowered."));
  }

  void misfit_names_the_rank_and_the_remedy() {
    ScriptedConsole console;
    console.click("Launch");
    JobPlan plan = two_host_plan();
    plan.ranks[1].memory.capacity_bytes = 500 * kMebibyte;
    plan.misfit = "Add ranks.";
    console.post(JobPlanned{plan});
    console.play(JobEnded{.failure = Failure{ErrorKind::BadInput, "Add ranks."}});
    QCOMPARE(console.text("launch failure"), "The job does not fit\nAdd ranks.");
    QCOMPARE(console.rows("Plan and progress of ranks").filter("Does not fit"),
             QStringList{"Rank 1 | node-a · CPU | 0–5 | Does not fit | 700.0 MiB of 500.0 MiB"});
  }

  void launch_failure_shows_its_cause_until_the_next_launch() {
    ScriptedConsole console;
    console.click("Launch");
    console.press(QKeySequence("Ctrl+4"));
    console.play(JobEnded{.failure = Failure{ErrorKind::Environment, "node-b refused the login."}});
    QCOMPARE(console.text("launch failure"), "The launch failed\nnode-b refused the login.");
    console.click("Launch");
    QCOMPARE(console.text("launch failure"), "");
  }

  void unknown_host_key_is_asked_about() {
    ScriptedConsole console;
    console.click("Launch");
    console.play(HostKeyQuestion{{"node-a", "ssh-ed25519", "SHA256:abc"}});
    QVERIFY(console.question().contains("node-a") && console.question().contains("SHA256:abc"));
    console.click("Trust and connect");
    console.play(HostKeyQuestion{{"node-b", "ssh-ed25519", "SHA256:def"}});
    console.button("Do not connect")->window()->close();
    EVENTUALLY(console.sent<AnswerHostKey>().size() == 2);
    const std::vector<AnswerHostKey> answers = console.sent<AnswerHostKey>();
    QVERIFY(answers[0].host == "node-a" && answers[0].trust);
    QVERIFY(answers[1].host == "node-b" && !answers[1].trust);

    console.play(HostKeyQuestion{{"node-c", "ssh-ed25519", "SHA256:ghi"}});
    console.play(JobEnded{});
    EVENTUALLY(console.question().isEmpty());
  }

  void cancel_confirms_what_ended() {
    ScriptedConsole console;
    console.click("Launch");
    console.click("Cancel launch");
    QCOMPARE(console.sent<StopJob>().size(), 1U);
    console.play(JobEnded{.ended_ranks = 2, .unreachable_hosts = {"node-b"}});
    QCOMPARE(console.text("job status"),
             "Stopped in part\n2 ranks ended. No answer from node-b: processes may remain there.");
  }

  void closing_asks_and_then_waits_for_the_job_to_end() {
    ScriptedConsole console;
    console.launch();
    console.window().close();
    console.click("Keep running");
    QVERIFY(console.sent<StopJob>().empty());
    console.window().close();
    console.click("Stop and quit");
    EVENTUALLY(console.sent<StopJob>().size() == 1);
    QVERIFY(console.window().isVisible());
    console.play(JobEnded{.ended_ranks = 4});
    EVENTUALLY(!console.window().isVisible());
  }
};

}  // namespace lockstep::test

QTEST_MAIN(lockstep::test::SetupTest)
#include "setup_test.moc"
