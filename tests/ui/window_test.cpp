// The window as a whole: closing, themes and commands; and the batch and API page.

#include <QAbstractButton>
#include <QAction>
#include <QApplication>
#include <QSplitter>
#include <QStackedWidget>
#include <algorithm>
#include <cmath>

#include "engine/os/files.h"
#include "tests/ui/scripted.h"
#include "ui/state/text.h"
#include "ui/widgets/theme.h"

namespace lockstep::test {
namespace {

/// As WCAG defines it.
double contrast(const QColor& one, const QColor& other) {
  const auto luminance = [](const QColor& color) {
    const auto linear = [](double part) {
      return part <= 0.04045 ? part / 12.92 : std::pow((part + 0.055) / 1.055, 2.4);
    };
    return (0.2126 * linear(color.redF())) + (0.7152 * linear(color.greenF())) + (0.0722 * linear(color.blueF()));
  };
  const double ratio = (luminance(one) + 0.05) / (luminance(other) + 0.05);
  return std::max(ratio, 1 / ratio);
}

}  // namespace

class WindowTest : public QObject {
  Q_OBJECT

 private Q_SLOTS:
  void closing_asks_and_then_waits_for_the_job_to_end() {
    ScriptedConsole console;
    console.launch();
    console.window().close();
    console.click("Cancel");
    QVERIFY(console.sent<StopJob>().empty());
    console.window().close();
    console.click("Stop and quit");
    EVENTUALLY(console.sent<StopJob>().size() == 1);
    QVERIFY(console.window().isVisible());
    console.play(JobEnded{.ended_ranks = 4});
    EVENTUALLY(!console.window().isVisible());
  }

  void closing_can_detach_and_waits_for_the_confirmation() {
    ScriptedConsole console;
    console.launch();
    console.window().close();
    console.click("Detach and quit");
    EVENTUALLY(console.detach_calls == 1);
    QVERIFY(console.window().isVisible());
    console.play(JobSummary{.id = "j1", .detached = true});
    EVENTUALLY(!console.window().isVisible());
    QVERIFY(console.sent<StopJob>().empty());
  }

  void whatever_interrupts_the_api_or_a_batch_asks_first_and_names_them() {
    ScriptedConsole console;
    console.launch();
    console.converse("One", "Two");
    console.play(JobSummary{.api_url = "http://127.0.0.1:8000",
                            .batch = BatchSummary{.input = "/<b>in", .progress = BatchProgress{.open = 1486}},
                            .waiting_sequences = 2,
                            .running_sequences = 3});
    for (const char* command : {"job stop job", "job restart", "drill crash", "audit last prompt", "quit"}) {
      console.command(command);
      for (const char* part : {"API at http://127.0.0.1:8000", "batch of /<b>in, with 1,486 to go", "5 answers"}) {
        QVERIFY2(console.question().contains(part), qPrintable(command + (": " + console.question())));
      }
      console.click("Cancel");
    }
    console.command("stop serving");
    QVERIFY(console.question().contains("API at http://127.0.0.1:8000"));
    console.click("Cancel");
    QVERIFY(console.sent<StopJob>().empty() && console.sent<RestartJob>().empty() && console.api_orders.empty());

    console.command("drill crash");
    console.click("Run the drill");
    EVENTUALLY(console.sent<RestartJob>().size() == 1 && console.sent<RestartJob>().back().drill);
    console.click("Stop job");
    console.click("Stop anyway");
    EVENTUALLY(console.sent<StopJob>().size() == 1);
  }

  void nothing_is_asked_when_nobody_would_lose() {
    ScriptedConsole console;
    console.launch();
    console.play(JobSummary{.api_url = "http://127.0.0.1:8000"});
    console.play(status_with(stall_verdict()));
    console.press(QKeySequence("Ctrl+Shift+R"));
    QCOMPARE(console.sent<RestartJob>().size(), 1U);
    console.play(JobSummary{.batch = BatchSummary{.ended = true}});
    console.press(QKeySequence("Ctrl+."));
    QCOMPARE(console.sent<StopJob>().size(), 1U);
  }

  void a_restart_that_is_confirmed_too_late_launches_nothing() {
    ScriptedConsole console;
    console.launch();
    console.play(JobSummary{.api_url = "http://127.0.0.1:8000"});
    console.press(QKeySequence("Ctrl+Shift+R"));
    console.play(JobEnded{});
    console.click("Restart anyway");
    QCoreApplication::processEvents();
    QVERIFY(console.sent<LaunchJob>().size() == 1 && console.sent<RestartJob>().empty());
  }

  void a_signal_leaves_a_job_that_was_attached_to() {
    ScriptedConsole console;
    console.reopen([&] { console.running_jobs = {{.id = "j1", .detached = true, .options = {.model = "a/b"}}}; });
    console.click("Attach");
    QCOMPARE(console.attached_id, "j1");
    console.post(JobPlanned{two_host_plan()});
    console.become_ready({});
    QVERIFY(console.text("job status").startsWith("Running\na/b"));
    console.window().shut_down();
    EVENTUALLY(!console.window().isVisible());
    QVERIFY(console.sent<StopJob>().empty());
  }

  void a_finished_job_is_dismissed_once_it_has_been_seen() {
    ScriptedConsole console;
    console.reopen([&] { console.running_jobs = {{.id = "j1", .detached = true, .standing = JobStanding::Finished}}; });
    console.click("Attach");
    console.play(JobEnded{.ended_ranks = 2});
    QCOMPARE(console.sent<StopJob>().size(), 1U);
  }

  void first_run_offers_three_ways_and_only_once() {
    ScriptedConsole console({}, true);
    QVERIFY(console.button("Run on this computer") != nullptr && console.button("Open a hostfile") != nullptr);
    console.click("Add hosts");
    QCOMPARE(console.text("Hostfile text"), "host-1\n");
    console.reopen();
    QVERIFY(console.button("Run on this computer") == nullptr);
  }

  void theme_layout_and_last_job_are_remembered_and_layout_resets() {
    ScriptedConsole console;
    console.type("Context", "512");
    console.launch();
    console.command("dark theme");
    const auto splitter = [&]() -> QSplitter& { return console.find<QSplitter>("playground"); };
    const QList<int> usual = splitter().sizes();
    splitter().setSizes({usual[0] - 90, usual[1] + 90});
    Q_EMIT splitter().splitterMoved(0, 1);
    console.reopen([] { ui::apply_theme(ui::Theme::Light); });
    QVERIFY(ui::surface_color().lightness() < 128);
    QCOMPARE(console.text("Context"), "512");
    console.press(QKeySequence("Ctrl+3"));
    QCOMPARE(splitter().sizes().front(), usual[0] - 90);
    console.command("reset layout");
    QCOMPARE(splitter().sizes(), usual);
  }

  void palette_says_why_a_command_is_disabled() {
    ScriptedConsole console;
    console.press(QKeySequence("Ctrl+Shift+P"));
    console.type("Search", "drill stall");
    QCOMPARE(console.rows("Choices"), QStringList{"Drill › Stall a rank | Launch a model first."});
  }

  void a_menu_s_mnemonics_are_not_taken_by_the_timeline_s_keys() {
    ScriptedConsole console;
    console.launch();
    console.press(QKeySequence("Alt+R"));
    EVENTUALLY(QApplication::activePopupWidget() != nullptr);
    QTest::keyClick(console.window().windowHandle(), 's');
    QCOMPARE(console.sent<RestartJob>().size(), 1U);
  }

  void every_control_has_a_name_and_every_shortcut_one_meaning() {
    ScriptedConsole console;
    for (const QWidget* widget : console.window().centralWidget()->findChildren<QWidget*>()) {
      const auto* button = qobject_cast<const QAbstractButton*>(widget);
      if ((widget->focusPolicy() & Qt::TabFocus) == 0 || widget->focusProxy() != nullptr || widget->isHidden())
        continue;
      if (widget->window() != &console.window() || (button != nullptr && !button->isVisible())) continue;
      QVERIFY2(!widget->accessibleName().isEmpty() || (button != nullptr && !button->text().isEmpty()),
               widget->metaObject()->className());
    }
    QSet<QKeySequence> taken;
    for (const QAction* action : console.window().findChildren<QAction*>()) {
      QVERIFY2(action->shortcut().isEmpty() || !taken.contains(action->shortcut()), qPrintable(action->text()));
      taken.insert(action->shortcut());
    }
  }

  void both_themes_are_legible_and_fit_a_small_screen() {
    ScriptedConsole console;
    console.launch();
    console.send_prompt("Hi");
    console.play(status_with(stall_verdict()));
    for (const ui::Theme theme : {ui::Theme::Dark, ui::Theme::Light}) {
      ui::apply_theme(theme);
      QCOMPARE(console.window().grab().toImage().pixelColor(400, 714).lightness() < 128, theme == ui::Theme::Dark);
      for (const ui::Tone tone :
           {ui::Tone::Text, ui::Tone::Muted, ui::Tone::Accent, ui::Tone::Good, ui::Tone::Warning, ui::Tone::Bad}) {
        QVERIFY(contrast(ui::color(tone), ui::surface_color()) >= 4.5);
        QVERIFY(contrast(ui::color(tone), ui::tint(tone)) >= 4.5);
      }
      QCOMPARE(console.transcript(), "Hi\nHeld up");
    }
    for (int page = 1; page <= 6; ++page) {
      console.press(QKeySequence(ui::phrase("Ctrl+{}", page)));
      QCOMPARE(console.window().size(), QSize(1280, 720));
      const QWidget& shown = *console.window().findChild<QStackedWidget*>()->currentWidget();
      QVERIFY(shown.minimumSizeHint().boundedTo(shown.size()) == shown.minimumSizeHint());
    }
  }

  void batch_and_api_say_what_they_lack_and_keep_no_key() {
    ScriptedConsole console;
    console.launch();
    console.press(QKeySequence("Ctrl+6"));
    QCOMPARE(console.text("batch status"), "Choose the input and output folders.");
    console.type("Input folder", "/in");
    console.type("Output folder", "/out");
    console.click("Keep watching the folder");
    console.click("Run batch");
    QVERIFY(console.batches.at(0).watch && console.batches.at(0).input == "/in");
    console.play(JobSummary{.batch = BatchSummary{.progress = BatchProgress{1, 0, 0, 3}}});
    QCOMPARE(console.text("Batch progress"), "25%");
    console.play(JobSummary{
        .batch = BatchSummary{.progress = BatchProgress{.answered = 3, .open = 1, .truncated = 2, .replaced = 1}}});
    QVERIFY(console.text("batch status").endsWith("1 to go; 2 cut short; 1 earlier result set aside"));
    console.click("Stop batch");
    QCOMPARE(console.stop_batch_calls, 1);

    console.type("Listen on", "192.0.2.1");
    QVERIFY(!console.button("Start serving")->isEnabled() && console.text("api status").contains("key"));
    console.type("API key", "sesame");
    console.click("Start serving");
    QVERIFY(console.api_orders.at(0).value().key == "sesame");
    console.reopen();
    const QString settings = ui::to_qt(read_file(console.home().path() / "config/lockstep/console.json"));
    QVERIFY(settings.contains("192.0.2.1") && !settings.contains("sesame"));
  }
};

}  // namespace lockstep::test

QTEST_MAIN(lockstep::test::WindowTest)
#include "window_test.moc"
