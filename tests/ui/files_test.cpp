// The window's own files: their formats and limits, and disks that are slow, full or closed to it.

#include "engine/os/files.h"

#include <QApplication>
#include <QClipboard>
#include <QJsonArray>
#include <QJsonDocument>
#include <QSplitter>
#include <QToolTip>
#include <memory>

#include <fcntl.h>

#include "engine/base/units.h"
#include "tests/support/scoped.h"
#include "tests/ui/scripted.h"
#include "ui/state/text.h"
#include "ui/storage/rescue.h"
#include "ui/widgets/text/text_fields.h"
#include "ui/widgets/theme.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

/// While it lives, no file can be written in the home.
class BadDisk {
 public:
  BadDisk(const TempFolder& home, bool full) : home_(home) {
    if (full) limit_.emplace(4);
    // Permissions would not stop root, so files stand where the folders belong.
    for (const char* folder : {"config", "data"}) {
      fs::remove_all(home.path() / folder);
      if (!full) home.write(folder, "");
    }
  }

  ~BadDisk() {
    std::error_code is_folder;
    for (const char* folder : {"config", "data"}) fs::remove(home_.path() / folder, is_folder);
  }

 private:
  const TempFolder& home_;
  std::optional<ScopedFileLimit> limit_;
};

/// The content of all files beneath the folder.
QString all_in(const fs::path& folder) {
  QString text;
  std::error_code absent;
  for (const fs::path& file : fs::recursive_directory_iterator(folder, absent)) {
    if (file.extension() != ".tmp" && fs::is_regular_file(file)) text += ui::to_qt(read_file(file));
  }
  return text;
}

/// The next window finds the settings as they are on disk now, without what this one writes as it closes.
void reopen_as_if_killed(Driver& console, const ui::Start& start = {}) {
  const fs::path file = console.session().services.config_folder / "console.json";
  console.reopen([&, text = read_file(file)] { write_file_atomically(file, text); }, start);
}

QJsonObject stored(const std::string& name) {
  return QJsonDocument::fromJson(read_file(fixture("console/" + name)).c_str()).object();
}

void save_profile(ScriptedConsole& console, const QString& name) {
  console.command("save job profile");
  console.type("Name", name);
  console.click("Save");
}

}  // namespace

class FilesTest : public QObject {
  Q_OBJECT

 private Q_SLOTS:
  void files_of_the_first_version_open_whole() {
    ScriptedConsole console;
    const fs::path hostfile = console.home().write("hosts", "node-a slots=2\nnode-b slots=1\n");
    const QString profile =
        ui::to_qt(read_file(fixture("console/profile.json"))).replace("/home/ann/hosts", hostfile.c_str());
    console.reopen([&] {
      console.home().write("config/lockstep/console.json", read_file(fixture("console/settings.json")));
      console.home().write("config/lockstep/profiles/a.json", profile.toStdString());
      console.home().write("data/lockstep/conversations/a.json", read_file(fixture("console/conversation.json")));
    });
    QVERIFY(ui::surface_color().lightness() < 128);
    QCOMPARE(console.session().hostfile.recent_paths(), QStringList{"/home/ann/hosts"});
    QCOMPARE(console.text("Model"), "org/model");
    console.press(QKeySequence("Ctrl+6"));
    QCOMPARE(console.text("Input folder") + console.text("Output folder") + console.text("Port"),
             "/data/in/data/out8080");
    QCOMPARE(console.window().height(), 640);
    const QList<int> panes = console.find<QSplitter>("serve").sizes();
    QVERIFY(std::abs(panes[0] - panes[1]) <= 1);
    console.press(QKeySequence("Ctrl+,"));
    QCOMPARE(console.text("Seed") + console.text("System prompt"), "7Be brief.");
    QCOMPARE(console.text("Prompt"), "Half a thought");

    console.press(QKeySequence("Ctrl+Shift+O"));
    console.choose("Two stages");
    EVENTUALLY(console.text("Model") == "org/other");
    console.click("Launch");
    QCOMPARE(console.session().settings.get("last_job"), QJsonDocument::fromJson(profile.toUtf8())["options"]);

    console.press(QKeySequence("Ctrl+H"));
    console.choose("Grüß dich");
    EVENTUALLY(console.transcript().contains("seed 18446744073709551615"));
    QJsonObject again = console.session().conversation.tree().to_document();
    for (const char* key : {"title", "saved"}) again[key] = stored("conversation.json").value(key);
    QCOMPARE(ui::document_text("conversation", again), read_file(fixture("console/conversation.json")));
    QCOMPARE(console.text("message"), "");
  }

  void damaged_files_are_set_aside_and_later_versions_left_alone() {
    ScriptedConsole console;
    const TempFolder& home = console.home();
    console.reopen([&] { home.write("config/lockstep/console.json", "{\"theme\": "); });
    QVERIFY(console.text("message").contains("set aside as console.json.damaged"));
    QCOMPARE(read_file(home.path() / "config/lockstep/console.json.damaged"), "{\"theme\": ");

    const std::string later = R"({"format": "lockstep-console settings", "version": 2})";
    console.reopen([&] { home.write("config/lockstep/console.json", later); });
    QVERIFY(console.text("message").contains("later Lockstep"));
    console.command("light theme");
    console.reopen();
    QCOMPARE(read_file(home.path() / "config/lockstep/console.json"), later);

    const std::string odd =
        R"({"format": "lockstep-console conversation", "version": 1, "turns": [{"prompt": "x", "chosen": 3}]})";
    home.write("data/lockstep/conversations/one.json.damaged", "earlier");
    home.write("data/lockstep/conversations/one.json", odd);
    console.press(QKeySequence("Ctrl+H"));
    EVENTUALLY(console.text("message").contains("one.json.damaged-2"));
    QCOMPARE(read_file(home.path() / "data/lockstep/conversations/one.json.damaged-2"), odd);
  }

  void profiles_and_conversations_of_a_later_version_are_named_and_outlast_new_ones() {
    ScriptedConsole console;
    console.launch();
    for (const auto& [name, folder, keys] : {std::tuple{"profile", "config/lockstep/profiles", "Ctrl+Shift+O"},
                                             {"conversation", "data/lockstep/conversations", "Ctrl+H"}}) {
      QJsonObject document = stored(fmt::format("{}.json", name));
      document["version"] = 2;
      const std::string later = QJsonDocument(document).toJson().toStdString();
      const fs::path file = console.home().write(fmt::format("{}/later.json", folder), later);
      console.press(QKeySequence(keys));
      EVENTUALLY(console.text("message").contains(ui::phrase("{} is from a later Lockstep", file.string())));
      QVERIFY(console.rows("Choices").empty());
      console.click("Close");
      if (document.contains("turns")) {
        console.converse("One", "Two");
      } else {
        save_profile(console, document["title"].toString());
      }
      EVENTUALLY(all_in(file.parent_path()).contains(R"("version": 1)"));
      QCOMPARE(read_file(file), later);
    }
  }

  void versions_that_form_no_tree_are_damage() {
    const ui::Turn turn{.prompt = "x", .replies = {{.text = "y"}}};
    const auto is_sound_with = [&](int number, int follows) {
      QJsonObject other = ui::to_json(turn, 0);
      other["number"] = number;
      other["follows"] = follows;
      QJsonObject document = conversation_of(turn, 2);
      document["other_turns"] = QJsonArray{other};
      return ui::is_conversation(document);
    };
    QVERIFY(is_sound_with(2, -1) && is_sound_with(2, 0));
    QVERIFY(!is_sound_with(1, 0) && !is_sound_with(3, 0) && !is_sound_with(2, 2) && !is_sound_with(2, -2));
  }

  void what_another_window_added_to_a_conversation_is_not_overwritten() {
    ScriptedConsole console;
    console.launch();
    const auto save_elsewhere = [&](const QString& answer) {
      const ui::Turn turn{.prompt = "One", .replies = {{.text = answer, .state = ui::ReplyState::Finished}}};
      return console.home().write("data/lockstep/conversations/a.json",
                                  ui::document_text("conversation", conversation_of(turn, 1)));
    };
    const fs::path file = save_elsewhere("First");
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::minutes(1));
    console.session().conversation.open("a");
    EVENTUALLY(console.transcript().contains("First"));
    save_elsewhere("Theirs");
    console.converse("Two", "Ours");
    console.reopen();
    QVERIFY(all_in(file.parent_path()).contains("Theirs") && all_in(file.parent_path()).contains("Ours"));
    QCOMPARE(std::distance(fs::directory_iterator(file.parent_path()), {}), 2);
  }

  void an_open_answer_is_saved_as_it_grows_and_an_unsent_prompt_is_kept() {
    ScriptedConsole console;
    console.launch();
    console.send_prompt("One");
    console.play(TokenGenerated{console.last_request(), 0, "Half an answer"});
    EVENTUALLY(all_in(console.home().path() / "data").contains("Half an answer"));
    console.type("Prompt", "Unsent");
    console.reopen({}, {.prompt = "Given"});
    console.launch();
    QCOMPARE(console.session().conversation.turns().at(0).prompt, "Given");
    QCOMPARE(console.text("Prompt"), "Unsent");
    console.type("Prompt", "");
    console.reopen();
    console.press(QKeySequence("Ctrl+3"));
    QCOMPARE(console.text("Prompt"), "");
  }

  void an_unsent_prompt_and_a_new_hostfile_outlive_a_killed_window() {
    ScriptedConsole console;
    console.press(QKeySequence("Ctrl+3"));
    console.type("Prompt", "Unsent");
    console.press(QKeySequence("Ctrl+1"));
    console.type("Hostfile text", "node-new");
    const fs::path config = console.home().path() / "config";
    EVENTUALLY(all_in(config).contains("Unsent") && all_in(config).contains("node-new"));
    reopen_as_if_killed(console);
    QCOMPARE(console.text("Hostfile text"), "node-new");
    console.press(QKeySequence("Ctrl+3"));
    QCOMPARE(console.text("Prompt"), "Unsent");

    console.window().close();
    console.click("Discard");
    EVENTUALLY(!console.window().isVisible());
    console.reopen();
    QVERIFY(!console.session().hostfile.modified());
  }

  void restored_changes_replace_no_file_unasked() {
    const TempFolder folder;
    const JobOptions given{.hostfile = folder.write("hosts", "node-a\n")};
    ScriptedConsole console(given);
    console.press(QKeySequence("Ctrl+1"));
    console.type("Hostfile text", "node-ours");
    const fs::path config = console.home().path() / "config";
    EVENTUALLY(all_in(config).contains("node-ours"));

    reopen_as_if_killed(console, {.job = {.hostfile = folder.write("other", "node-other")}});
    console.press(QKeySequence("Ctrl+1"));
    EVENTUALLY(console.text("Hostfile text") == "node-other");

    folder.write("hosts", "node-theirs");
    console.reopen({}, {.job = given});
    EVENTUALLY(console.text("Hostfile text") == "node-ours");
    console.press(QKeySequence::Save);
    EVENTUALLY(console.question().contains("another program"));
    QCOMPARE(read_file(*given.hostfile), "node-theirs");
    console.click("Replace");
    EVENTUALLY(read_file(*given.hostfile) == "node-ours" && !all_in(config).contains("node-ours"));
  }

  void a_paste_beyond_a_field_s_limit_is_refused_whole() {
    ScriptedConsole console;
    for (const auto& [page, field, limit] : {std::tuple{"Ctrl+2", "Model", ui::kMostLineCharacters},
                                             {"Ctrl+6", "Port", ui::kMostLineCharacters},
                                             {"Ctrl+1", "Hostfile text", ui::kMostTextCharacters},
                                             {"Ctrl+3", "Prompt", ui::kMostTextCharacters}}) {
      console.press(QKeySequence(page));
      console.type(field, "1");
      for (const int length : {limit, 2 * limit, 1}) {
        QApplication::clipboard()->setText(QString(length, '2'));
        QTest::keySequence(&console.find(field), QKeySequence::Paste);
        QCOMPARE(console.text(field), length == 1 ? "12" : "1");
        if (length > 1) QVERIFY(QToolTip::text().contains(ui::phrase("takes {} characters", format_count(limit))));
      }
    }
  }

  void a_long_word_is_wrapped_anywhere_in_a_prompt_and_refused_in_a_hostfile() {
    ScriptedConsole console;
    const QString word(ui::kMostLineCharacters + 1, 'x');
    QApplication::clipboard()->setText(word);
    for (const auto& [page, field] : {std::pair{"Ctrl+1", "Hostfile text"}, {"Ctrl+3", "Prompt"}}) {
      console.press(QKeySequence(page));
      QTest::keySequence(&console.find(field), QKeySequence::Paste);
    }
    QVERIFY(console.session().hostfile.text().isEmpty() && console.text("Prompt") == word);
    QCOMPARE(console.find<QPlainTextEdit>("Prompt").wordWrapMode(), QTextOption::WrapAnywhere);
    console.type("Prompt", "Short");
    QCOMPARE(console.find<QPlainTextEdit>("Prompt").wordWrapMode(), QTextOption::WrapAtWordBoundaryOrAnywhere);
  }

  void a_conversation_stops_growing_before_its_file_could_not_be_read() {
    ScriptedConsole console;
    console.launch();
    const ui::Turn turn{.prompt = QString(ui::kMostTextCharacters, 'x'), .replies = {{.text = "Yes"}}};
    console.home().write("data/lockstep/conversations/long.json",
                         ui::document_text("conversation", conversation_of(turn, 8)));
    console.session().conversation.open("long");
    EVENTUALLY(console.text("composer note").contains("limit of 32,000,000 characters"));
    console.click("New");
    console.converse("One", "Two");
    QVERIFY(console.transcript().startsWith("One\nTwo"));
  }

  void a_stuck_disk_does_not_hold_up_the_window() {
    ScriptedConsole console;
    Queue<bool> release;
    console.session().disk.run(console.window(),
                               [&] { return release.pop(std::chrono::minutes(5)), ui::Worker::Reply(); }, {});
    console.launch();
    console.converse("One", "Two");
    const bool answered = console.transcript().contains("Two");
    const bool written = std::filesystem::exists(console.home().path() / "data");
    release.push(true);
    console.reopen();
    QVERIFY(answered && !written);
    QVERIFY(!std::filesystem::is_empty(console.home().path() / "data/lockstep/conversations"));
  }

  void files_beyond_the_limits_are_refused_by_name() {
    ScriptedConsole console;
    const auto refuses = [&](const std::string& name, const char* cause) {
      console.press(QKeySequence("Ctrl+H"));
      EVENTUALLY(console.text("message").contains(name.c_str()) && console.text("message").contains(cause));
      console.click("Close");
    };
    const std::string folder = "data/lockstep/conversations/";
    console.home().write(folder + "deep.json", std::string(100'000, '['));
    refuses("deep.json", "too deeply nested");
    const ui::Turn turn{.prompt = "x", .replies = std::vector<ui::Reply>(1025)};
    console.home().write(folder + "wide.json", ui::document_text("conversation", conversation_of(turn, 1)));
    refuses("wide.json", "damaged");
    fs::resize_file(console.home().write(folder + "long.json", ""), ui::kMostDocumentBytes + 1);
    refuses("long.json", "256.0 MiB");
  }

  void two_windows_keep_each_others_settings() {
    ScriptedConsole console;
    console.reopen();
    console.home().write("config/lockstep/console.json", ui::document_text("settings", {{"api", "theirs"}}));
    console.session().settings.set("batch", "ours");
    console.reopen();
    QCOMPARE(console.session().settings.get("api").toString() + console.session().settings.get("batch").toString(),
             "theirsours");
  }

  void what_a_bad_disk_refuses_is_kept_until_it_can_be_saved_data() {
    QTest::addColumn<bool>("full");
    QTest::newRow("full") << true;
    QTest::newRow("read-only") << false;
  }

  void what_a_bad_disk_refuses_is_kept_until_it_can_be_saved() {
    QFETCH(const bool, full);
    ScriptedConsole console;
    console.reopen();
    auto disk = std::make_unique<BadDisk>(console.home(), full);
    save_profile(console, "Mine");
    EVENTUALLY(console.session().profiles.trouble().contains(full ? "File too large" : "Not a directory"));
    QVERIFY(console.text("message").contains("could not be saved"));
    console.launch();
    console.converse("One", "Two");
    console.click("New");
    console.click("History…");
    console.choose("One");
    EVENTUALLY(console.transcript().startsWith("One\nTwo"));

    console.play(JobEnded{});
    console.window().close();
    EVENTUALLY(console.question().startsWith("A conversation and a profile are not saved"));
    console.click("Try again");
    console.click("Cancel");
    disk.reset();
    EVENTUALLY(all_in(console.home().path() / "data").contains("Two"));
    EVENTUALLY(all_in(console.home().path() / "config").contains("Mine"));
    console.reopen();
    QCOMPARE(console.session().settings.get("last_job")["model"].toString(), console.text("Model"));
  }

  void what_no_disk_takes_goes_to_standard_error_and_cannot_steer_it() {
    const TempFolder folder;
    const fs::path errors = folder.write("errors", "");
    const fs::path temporary = fs::temp_directory_path();
    const UniqueFd usual(::dup(STDERR_FILENO));
    ::dup2(UniqueFd(::open(errors.c_str(), O_WRONLY | O_CLOEXEC)).get(), STDERR_FILENO);
    qputenv("TMPDIR", (errors / "tmp").c_str());
    ui::rescue("The text", "ä\x1b[2J\u009b\n", {errors / "text"});
    qputenv("TMPDIR", temporary.c_str());
    ::dup2(usual.get(), STDERR_FILENO);
    QVERIFY(read_file(errors).ends_with("The text could not be written anywhere. It was:\nä\\u001b[2J\\u009b\n\n"));
  }

  void closing_offers_another_folder_and_a_signal_takes_the_temporary_one() {
    const TempFolder elsewhere;
    ScriptedConsole console;
    console.reopen();
    const BadDisk disk(console.home(), false);
    save_profile(console, "Mine");
    EVENTUALLY(!console.session().profiles.trouble().isEmpty());
    console.window().close();
    console.click("Save elsewhere…");
    console.pick_file(elsewhere.path());
    EVENTUALLY(!console.window().isVisible());
    QVERIFY(all_in(elsewhere.path()).contains("Mine"));

    console.reopen({}, {{.hostfile = elsewhere.write("gone/hosts", "node-a\n")}});
    console.launch();
    console.send_prompt("One");
    console.play(TokenGenerated{console.last_request(), 0, "Half an answer"});
    console.press(QKeySequence("Ctrl+1"));
    console.type("Hostfile text", "node-b");
    fs::remove_all(elsewhere.path() / "gone");
    const QByteArray home = qgetenv("HOME");
    qputenv("HOME", (console.home().path() / "config").c_str());
    const fs::path temporary = fs::temp_directory_path();
    qputenv("TMPDIR", elsewhere.path().c_str());
    console.window().shut_down();
    console.play(JobEnded{});
    console.reopen();
    qputenv("HOME", home);
    qputenv("TMPDIR", temporary.c_str());
    QVERIFY(all_in(elsewhere.path()).contains("Half an answer") && all_in(elsewhere.path()).contains("node-b"));
  }
};

}  // namespace lockstep::test

QTEST_MAIN(lockstep::test::FilesTest)
#include "files_test.moc"
