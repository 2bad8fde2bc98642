// The Cluster and Launch pages, against a scripted controller.

#include <QApplication>
#include <QComboBox>
#include <QLineEdit>
#include <QPlainTextEdit>
#include <QTabBar>
#include <QTableView>

#include "engine/os/files.h"
#include "tests/ui/scripted.h"
#include "ui/state/cluster/hostfile_edits.h"
#include "ui/state/fields/job_fields.h"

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
    QVERIFY(console.button("Launch") == nullptr);
  }

  void form_changes_what_it_shows_and_keeps_the_rest() {
    ScriptedConsole console({.model = "given/model",
                             .device = DeviceKind::Cuda,
                             .plan = {.kv_tokens = 999},
                             .ssh_config = "my-config",
                             .drill = Drill{.rank = 1}});
    console.type("Model", " other/model ");
    console.type("Ranks", "3");
    console.type("Context", "128");
    console.type("Stages", "2");
    console.find<QComboBox>("Number type").setCurrentText("bfloat16");
    console.find<QComboBox>("Weights").setCurrentText("8-bit (int8)");
    console.click("Offload layers that do not fit");
    console.find<QComboBox>("Drafts").setCurrentText("From the text so far");
    console.type("Draft model", "owner/small");
    console.type("Draft tokens", "3");
    console.click("Allow special tokens in messages");
    console.find<QComboBox>("KV cache type").setCurrentText("8-bit (fp8)");
    console.type("LoRA adapter", " owner/adapter ");
    console.press(QKeySequence("Ctrl+R"));
    const JobOptions job = console.sent<LaunchJob>().at(0).options;
    QCOMPARE(job.model, "other/model");
    QCOMPARE(job.lora, "owner/adapter");
    QVERIFY(job.draft_model == "owner/small" && job.plan.engine.draft_tokens == 3);
    QVERIFY(job.ranks == 3 && job.plan.context == 128 && job.plan.stages == 2 && job.plan.type == DType::BFloat16);
    QVERIFY(job.plan.engine.quantisation == Quantisation::Int8 && job.plan.offload &&
            job.plan.engine.draft == DraftKind::Lookup);
    QVERIFY(job.plan.engine.special_tokens_in_messages && job.plan.engine.fp8_cache);
    QVERIFY(job.device == DeviceKind::Cuda && job.plan.kv_tokens == 999 && job.ssh_config == "my-config" && job.drill);
  }

  void model_folder_and_hostfile_can_be_browsed_for() {
    const TempFolder folder;
    const auto hostfile = folder.write("hosts", "node-a slots=2\n");
    ScriptedConsole console;
    console.press(QKeySequence::Open);
    console.pick_file(hostfile);
    EVENTUALLY(console.text("Hostfile text") == "node-a slots=2\n");
    console.query(LaunchGoal::Survey).post(HostSurveyed{"node-a", {.devices = {{}}}});
    EVENTUALLY(console.rows("Hosts of the hostfile").front().contains("Reachable"));
    console.press(QKeySequence("Ctrl+2"));
    console.click("Browse…");
    console.find<QComboBox>("Host to browse").setCurrentText("node-a");
    console.find<QTabBar>("Source").setCurrentIndex(2);
    const Recording& host = console.query(LaunchGoal::Survey);
    QCOMPARE(host.sent<LaunchJob>().back().options.filter.include, "node-a");
    host.post(HostSurveyed{"node-a"});
    host.post(FolderListed{"node-a", "/home/ann", {{"models", "/home/ann/models"}}});
    console.choose("models");
    QCOMPARE(host.sent<ListFolder>().back().path, "/home/ann/models");
    const std::string model = "/home/ann/models/tiny";
    host.post(FolderListed{"node-a", "/home/ann/models", {{"tiny", model, true}}});
    console.choose("tiny");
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
    console.type("Context", "long");
    QCOMPARE(console.text("launch obstacle"), "Context must be a whole number from 1, not 'long'.");
    console.type("Context", "");
    console.click("Hosts");
    QVERIFY(console.text("launch obstacle").contains("names no host"));
  }

  void hostfile_problems_appear_at_their_line() {
    ScriptedConsole console;
    console.press(QKeySequence("Ctrl+1"));
    console.type("Hostfile text", "ann@node-a slots=2 port=2222\nnode-b slots=many\nnode-c");
    QCOMPARE(
        console.rows("Hosts of the hostfile"),
        QStringList({"node-a | ann | 2222 | 2 | Not checked | unknown | unknown | unknown | never",
                     "node-c | default | default | every GPU | Not checked | unknown | unknown | unknown | never"}));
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
    console.click("Save and launch");
    EVENTUALLY(console.job().active());
    QCOMPARE(read_file(path), "# mine\nnode-b slots=2\n");
    QVERIFY(console.sent<LaunchJob>().at(0).options.hostfile == path);
  }

  void missing_hostfile_is_named() {
    const TempFolder folder;
    ScriptedConsole console({.hostfile = folder.path() / "absent"});
    console.press(QKeySequence("Ctrl+R"));
    console.press(QKeySequence("Ctrl+1"));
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
    EVENTUALLY(console.question().contains("another program"));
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
    console.reopen();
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
             QStringList({"Rank 0 | node-a · CPU | 0 · layers 0–5 | Loading | 700.0 MiB of 1.0 GiB",
                          "Rank 1 | node-a · CPU | 0 · layers 0–5 | Joining | 700.0 MiB of 1.0 GiB",
                          "Rank 2 | node-b · CPU | 1 · layers 6–11 | Starting | 700.0 MiB of 1.0 GiB",
                          "Rank 3 | node-b · CPU | 1 · layers 6–11 | Ready | 700.0 MiB of 1.0 GiB"}));
    QVERIFY(console.text("plan notes").contains("The context was lowered."));

    console.post(HostCheck{"node-a", "variables", CheckOutcome::Passed, "Using .deepspeed_env"});
    console.become_ready({{.notes = {"num_beams is not applied."}}, {{"node-b", "GPU 1", "It failed twice."}}});
    console.press(QKeySequence("Ctrl+2"));
    for (const char* note : {"Using .deepspeed_env", "num_beams", "without GPU 1 of node-b: It failed twice."}) {
      QVERIFY2(console.text("plan notes").contains(note), note);
    }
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
             QStringList{"Rank 1 | node-a · CPU | 0 · layers 0–5 | Does not fit | 700.0 MiB of 500.0 MiB"});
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

  void passwords_are_hidden_and_can_be_refused() {
    ScriptedConsole console;
    console.click("Launch");
    console.play(SecretQuestion{{"node-a", "Password for <b>ann</b>"}});
    QCOMPARE(console.question(), "Log in to node-a\nPassword for <b>ann</b>");
    QCOMPARE(console.find<QLineEdit>("Answer (never saved)").echoMode(), QLineEdit::Password);
    console.type("Answer (never saved)", "sesame");
    console.click("Log in");
    console.play(SecretQuestion{{"node-a", "Password", false, true}});
    QVERIFY(console.question().contains("refused"));
    console.click("Cancel");
    QVERIFY(console.sent<AnswerSecret>().at(0).secret == "sesame" && !console.sent<AnswerSecret>().at(1).secret);
  }

  void a_password_is_asked_once_until_it_is_refused_and_a_code_each_time() {
    const SecretPrompt password{.host = "node-a", .text = "Password", .subject = "ann on node-a"};
    const TempFolder folder;
    ScriptedConsole console({.hostfile = folder.write("hosts", "node-a\n")});
    const auto log_in = [&](const SecretPrompt& prompt, const char* secret) {
      console.play(SecretQuestion{prompt});
      console.type("Answer (never saved)", secret);
      console.click("Log in");
    };
    console.click("Launch");
    log_in(password, "wrong");
    log_in({.host = "node-a", .text = "Password", .retry = true, .subject = password.subject}, "sesame");
    log_in({"node-a", "Code"}, "1");
    log_in({"node-a", "Code"}, "2");
    log_in({.host = "node-b", .text = "Password", .subject = "ann on node-b"}, "other");
    console.play(SecretQuestion{password});
    QVERIFY(console.question().isEmpty() && console.sent<AnswerSecret>().at(5).secret == "sesame");

    console.play(JobEnded{});
    console.press(QKeySequence("Ctrl+1"));
    const Recording& survey = console.query(LaunchGoal::Survey);
    survey.post(SecretQuestion{password});
    EVENTUALLY(!survey.sent<AnswerSecret>().empty());
    QVERIFY(survey.sent<AnswerSecret>().at(0).secret == "sesame");

    console.session().job.attach({}, {.id = "j1"});
    console.play(SecretQuestion{password});
    QCOMPARE(console.question(), "Log in to node-a\nPassword");
  }

  void table_edits_keep_comments_order_and_other_settings() {
    using ui::HostField;
    const QString text = "# lab\ngpu[1-2] slots = 4 interface=eth0  # rack\nb\nb\nc:2\n";
    QCOMPARE(ui::with_host_field(text, 1, HostField::Port, "2201"),
             "# lab\ngpu1 slots=4 interface=eth0  # rack\ngpu2 slots=4 port=2201 interface=eth0\nb\nb\nc:2\n");
    QCOMPARE(ui::with_host_field(text, 2, HostField::User, "ann"),
             "# lab\ngpu[1-2] slots = 4 interface=eth0  # rack\nann@b slots=2\nc:2\n");
    QCOMPARE(ui::without_host("a # mine\nb\n", 0), "# mine\nb\n");
    QVERIFY_THROWS_EXCEPTION(Error, ui::with_host_field("a wrapper=\"env port=1 nice\"", 0, HostField::User, "ann"));
    for (const char* name : {"", "c", "x,y", "-oProxy", "x # y\nz"}) {
      QVERIFY_THROWS_EXCEPTION(Error, ui::with_host_field(text, 0, HostField::Name, name));
    }
  }

  void table_and_text_stay_in_step_with_undo() {
    const TempFolder folder;
    ScriptedConsole console({.hostfile = folder.write("hosts", "node-a slots=2  # old\n")});
    console.press(QKeySequence("Ctrl+1"));
    const auto edit_slots = [&](const QString& value) {
      console.click_cell("Hosts of the hostfile", 0, ui::Cluster::SlotsColumn);
      console.press(QKeySequence("F2"));
      QTest::keyClicks(QApplication::focusWidget(), value + "\r");
      QCoreApplication::processEvents();
    };
    edit_slots("4");
    QCOMPARE(console.text("Hostfile text"), "node-a slots=4  # old\n");
    edit_slots("many");
    QVERIFY(console.text("hostfile error").contains("'many' is not a number of slots"));
    console.press(QKeySequence::Undo);
    QCOMPARE(console.text("Hostfile text"), "node-a slots=2  # old\n");
    QVERIFY(console.rows("Hosts of the hostfile").front().contains("| 2 |"));
  }

  void a_cell_that_is_being_typed_in_outlasts_news_and_is_saved() {
    const TempFolder folder;
    ScriptedConsole console({.hostfile = folder.write("hosts", "node-a\n")});
    console.press(QKeySequence("Ctrl+1"));
    const Recording& hosts = console.query(LaunchGoal::Survey);
    console.click_cell("Hosts of the hostfile", 0, ui::Cluster::UserColumn);
    console.press(QKeySequence("F2"));
    QTest::keyClicks(&console.find("cell editor"), "ann");
    hosts.post(HostCheck{"node-a", "ssh", CheckOutcome::Failed});
    EVENTUALLY(console.rows("Hosts of the hostfile").at(0).contains("Failed"));
    console.press(QKeySequence::Save);
    EVENTUALLY(read_file(folder.path() / "hosts") == "ann@node-a\n");
  }

  void the_text_follows_its_file_unless_it_has_changes_of_its_own() {
    const TempFolder folder;
    ScriptedConsole console({.hostfile = folder.write("hosts", "node-a\n")});
    folder.write("hosts", "node-b\r\n");
    QEvent activation(QEvent::ActivationChange);
    console.press(QKeySequence("Ctrl+1"));
    QCoreApplication::sendEvent(&console.window(), &activation);
    EVENTUALLY(console.text("Hostfile text") == "node-b\n" && !console.session().hostfile.modified());
    console.type("Hostfile text", "ours");
    folder.write("hosts", "theirs");
    QCoreApplication::sendEvent(&console.window(), &activation);
    console.press(QKeySequence::Save);
    EVENTUALLY(console.question().contains("another program"));
    QCOMPARE(console.text("Hostfile text"), "ours");
  }

  void a_file_that_is_no_hostfile_lists_only_its_first_problems() {
    ScriptedConsole console;
    console.press(QKeySequence("Ctrl+1"));
    console.session().hostfile.edit(QString("a b c\n").repeated(500));
    QCOMPARE(console.rows("Hostfile problems").size(), 100);
  }

  void a_file_that_would_hold_up_the_editor_is_refused_and_the_text_kept() {
    const TempFolder folder;
    ScriptedConsole console({.hostfile = folder.write("hosts", "node-a\n")});
    for (const auto& [content, cause] :
         {std::pair{std::string(150'001, '\n'), "more than 150,000 lines"},
          {std::string(65'537, 'x'), "longer than the limit of 64.0 KiB"},
          {std::string((size_t{4} << 20) + 1, 'x'), "longer than the limit of 4.0 MiB"}}) {
      console.session().hostfile.open(folder.write("other", content).c_str());
      const QString wanted = cause;
      EVENTUALLY(console.text("hostfile error").contains(wanted));
      QCOMPARE(console.text("Hostfile text"), "node-a\n");
    }
  }

  void hosts_are_surveyed_quietly_and_checked_with_questions() {
    const TempFolder folder;
    ScriptedConsole console({.hostfile = folder.write("hosts", "node-a\nnode-b\n")});
    console.press(QKeySequence("Ctrl+1"));
    const Recording& hosts = console.query(LaunchGoal::Survey);
    const DeviceInfo gpu{
        .kind = DeviceKind::Cuda, .name = "A10", .total_bytes = 4 * kMebibyte, .free_bytes = kMebibyte};
    hosts.post(HostSurveyed{"node-a", {.version = "0.1.0", .devices = {gpu, gpu}}});
    hosts.post(HostKeyQuestion{{"node-b"}});
    hosts.post(HostCheck{"node-b", "ssh", CheckOutcome::Failed, "Its key is unknown.", "Compare it."});
    EVENTUALLY(hosts.sent<StopJob>().size() == 1);
    QVERIFY(console.question().isEmpty() && !hosts.sent<AnswerHostKey>().at(0).trust);
    EVENTUALLY(console.rows("Hosts of the hostfile").at(1).contains("Failed: ssh"));
    QVERIFY(console.rows("Hosts of the hostfile").at(0).contains("Reachable | 2 × A10 | 2.0 MiB | 0.1.0"));
    console.click_cell("Hosts of the hostfile", 1);
    QVERIFY(console.find("Failed: ssh · Its key is unknown.\nCompare it.").isVisible());
    console.click("Test connections");
    console.query(LaunchGoal::Check).post(HostKeyQuestion{{"node-b", "ssh-ed25519", "SHA256:abc"}});
    console.click("Trust and connect");
    EVENTUALLY(hosts.sent<AnswerHostKey>().back().trust);
  }

  void a_hostfile_with_a_wrapper_is_not_used_until_the_user_asks() {
    const TempFolder folder;
    ScriptedConsole console({.model = "m", .hostfile = folder.write("hosts", "box ssh=no wrapper=env\n")});
    console.press(QKeySequence("Ctrl+2"));
    EVENTUALLY(std::ranges::any_of(QApplication::allWidgets(), [](const QWidget* widget) {
      return widget->isVisible() && widget->property("text") == "This hostfile runs commands of its own";
    }));
    console.press(QKeySequence("Ctrl+1"));
    QTest::qWait(50);
    QVERIFY(console.rows("Hosts of the hostfile").at(0).contains("Not checked"));
    console.click("Refresh");
    EVENTUALLY(console.rows("Hosts of the hostfile").at(0).contains("Connecting"));
  }

  void ticked_slots_reach_the_job_and_its_profile() {
    const TempFolder folder;
    ScriptedConsole console(
        {.hostfile = folder.write("hosts", "node-a slots=3\nnode-b\nnode-c\n"), .filter = {.exclude = "node-c"}});
    console.press(QKeySequence("Ctrl+1"));
    console.click("Slot 1");
    console.press(QKeySequence("Ctrl+2"));
    console.type("Context", "256");
    console.command("save job profile");
    console.type("Name", "Mine");
    console.click("Save");
    EVENTUALLY(std::filesystem::exists(console.home().path() / "config/lockstep/profiles"));
    console.reopen();
    QCOMPARE(console.session().hostfile.recent_paths(), QStringList{(folder.path() / "hosts").c_str()});
    console.press(QKeySequence("Ctrl+Shift+O"));
    console.choose("Mine");
    EVENTUALLY(!console.session().hostfile.path().isEmpty());
    console.click("Launch");
    const JobOptions job = console.sent<LaunchJob>().at(0).options;
    QVERIFY(job.filter.include == "node-a:0,2@node-b" && job.plan.context == 256 && job.hostfile);
  }

  void options_survive_the_form() {
    const JobOptions job{
        .model = "a/b",
        .plan = {.gpu_memory_bytes = 123'456'789, .split = {{2, 6}, {1, 3}}, .shard_ratios = {2, 1, 1}},
        .faults = {.stall_seconds = 0.5}};
    const JobOptions back = ui::read_job(ui::job_fields(job), {});
    QVERIFY(back.plan.gpu_memory_bytes == 123'456'789 && back.plan.shard_ratios == job.plan.shard_ratios &&
            back.faults.stall_seconds == 0.5);
    QVERIFY(back.plan.split.size() == 2 && back.plan.split[1].ranks == 1 && back.plan.split[1].layers == 3);
  }

  void plan_is_redrawn_without_asking_the_hosts_again() {
    ScriptedConsole console;
    const Recording& hosts = console.query(LaunchGoal::Plan);
    JobPlan plan = two_host_plan(DeviceKind::Cuda);
    for (RankPlan& rank : plan.ranks)
      rank.device.total_bytes = rank.device.free_bytes = rank.device.host_free_bytes = 6000 * kMebibyte;
    hosts.post(
        JobPlanned{plan,
                   {R"({"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 40,
        "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "max_position_embeddings": 8192})",
                    DType::BFloat16}});
    hosts.post(JobEnded{});
    console.type("Context", "8192");
    EVENTUALLY(console.text("launch failure").startsWith("The job does not fit"));
    console.find<QComboBox>("Weights").setCurrentText("8-bit (int8)");
    EVENTUALLY(console.rows("Plan and progress of ranks").filter("Fits").size() == 4);
    QCOMPARE(console.text("launch failure"), "");
    QVERIFY(console.text("plan sizes").startsWith("Context 8,192: as given\n"));
    console.find<QComboBox>("Tune for").setCurrentIndex(1);
    console.click("More options");
    console.find<QComboBox>("KV cache type").setCurrentText("8-bit (fp8)");
    EVENTUALLY(console.text("Plan subtitle").startsWith("bfloat16, int8 weights, fp8 KV cache · tuned for throughput"));
    console.type("KV cache tokens", "max");
    EVENTUALLY(console.text("plan sizes").contains("all that fits") && !console.text("plan sizes").contains("quick"));
    QCOMPARE(hosts.sent<LaunchJob>().size(), 1U);
    console.click("Launch");
    const PlanOptions launched = console.sent<LaunchJob>().back().options.plan;
    QVERIFY(launched.tune_for == Tuning::Throughput && launched.fills_memory && !launched.kv_tokens);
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
};

}  // namespace lockstep::test

QTEST_MAIN(lockstep::test::SetupTest)
#include "setup_test.moc"
