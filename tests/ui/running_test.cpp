// The playground, the monitor, the verdict and the log, against a scripted controller.

#include <QApplication>
#include <QClipboard>
#include <QScrollBar>
#include <QTextEdit>

#include "tests/ui/scripted.h"
#include "ui/models/log_model.h"
#include "ui/models/memory_history.h"
#include "ui/models/text.h"
#include "ui/models/wording.h"
#include "ui/widgets/theme.h"

namespace lockstep::test {
namespace {

QString prompt_of(const Request& request) {
  if (const auto* text = std::get_if<std::string>(&request.prompt)) return ui::to_qt(*text);
  QStringList lines;
  for (const ChatMessage& message : std::get<std::vector<ChatMessage>>(request.prompt)) {
    lines.push_back(ui::to_qt(message.role + ": " + message.content));
  }
  return lines.join('\n');
}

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

class RunningTest : public QObject {
  Q_OBJECT

 private Q_SLOTS:
  void answer_streams_as_plain_text_and_ends_with_figures() {
    ScriptedConsole console;
    console.launch();
    console.send_prompt("<i>Hi</i>");
    const RequestId id = console.last_request();
    console.play(PrefillProgress{id, 0, 512, 2048});
    QVERIFY(console.text("Conversation").contains("512 of 2,048 tokens"));
    QCOMPARE(console.text("Prompt read"), "25%");
    console.play(TokenGenerated{id, 0, "<b>Bold"});
    QCOMPARE(console.text("Conversation"), "<i>Hi</i>\n<b>Bold\nWriting · 1 token");
    console.post(TokenGenerated{id, 0, "</b>\n<img src=x>"});
    console.play(SequenceFinished{.request = id,
                                  .text = "<b>Bold</b>\n<img src=x>",
                                  .prompt_tokens = {1, 2},
                                  .tokens = {3, 4, 5},
                                  .reason = FinishReason::Stop,
                                  .seed = 7,
                                  .first_token_seconds = 0.25,
                                  .decode_seconds = 0.5});
    QCOMPARE(
        console.text("Conversation"),
        "<i>Hi</i>\n<b>Bold</b>\n<img src=x>\nFinished · 2 tokens in, 3 out · first in 0.25 s · 4.0 tok/s · seed 7");
  }

  void chat_sends_its_history_and_completion_does_not() {
    for (const bool chat : {true, false}) {
      ScriptedConsole console;
      console.launch({.has_tokenizer = true, .has_chat_template = chat});
      console.send_prompt("One");
      console.play(SequenceFinished{.request = console.last_request(), .text = "Two"});
      console.send_prompt("Failed");
      console.play(RequestFailed{console.last_request(), {}});
      console.send_prompt("Three");
      QCOMPARE(prompt_of(console.sent<Request>().back()), chat ? "user: One\nassistant: Two\nuser: Three" : "Three");
    }
  }

  void new_conversation_forgets_and_ignores_late_tokens() {
    ScriptedConsole console;
    console.launch();
    console.send_prompt("One");
    const RequestId old = console.last_request();
    console.click("New conversation");
    QCOMPARE(console.sent<CancelRequest>().at(0).request, old);
    console.send_prompt("Two");
    console.post(TokenGenerated{old, 0, "late"});
    console.play(SequenceFinished{.request = old, .text = "late"});
    QCOMPARE(prompt_of(console.sent<Request>().back()), "user: Two");
    QCOMPARE(console.text("Conversation"), "Two\nReading the prompt");
  }

  void sampling_options_are_checked_and_sent() {
    ScriptedConsole console;
    console.launch();
    console.type("Seed", "-1");
    QCOMPARE(console.text("send obstacle"), "Seed must be a whole number from 0, not '-1'.");
    console.type("Seed", "18446744073709551615");
    console.type("Top-p", "2");
    console.send_prompt("Hi");
    QVERIFY(console.text("send obstacle").contains("from 0 to 1"));
    QVERIFY(console.sent<Request>().empty());
    console.type("Top-p", "0.9");
    console.type("Temperature", "0,5");
    console.type("Max tokens", "12");
    console.click("Send");
    const GenerationOptions options = console.sent<Request>().at(0).options;
    QVERIFY(options.temperature == 0.5 && options.top_p == 0.9 && options.max_new_tokens == 12);
    QVERIFY(options.seed == UINT64_MAX);
  }

  void escape_stops_generating() {
    ScriptedConsole console;
    console.launch();
    console.send_prompt("Hi");
    console.play(TokenGenerated{console.last_request(), 0, "Hel"});
    console.press(QKeySequence("Esc"));
    QCOMPARE(console.sent<CancelRequest>().at(0).request, console.last_request());
    console.play(SequenceFinished{.request = console.last_request(), .text = "Hel", .reason = FinishReason::Cancelled});
    QVERIFY(console.text("Conversation").startsWith("Hi\nHel\nStopped"));
    QVERIFY(console.button("Send") != nullptr);
  }

  void failure_keeps_the_prompt_and_the_partial_answer() {
    ScriptedConsole console;
    console.launch();
    console.send_prompt("Hi");
    console.post(TokenGenerated{console.last_request(), 0, "Hel"});
    console.play(RequestFailed{console.last_request(), {ErrorKind::Fault, "Rank 1 exited."}});
    QCOMPARE(console.text("Conversation"), "Hi\nHel\nNot finished · Rank 1 exited.");
    QCOMPARE(console.text("Prompt"), "Hi");
  }

  void early_prompts_wait_to_learn_of_the_template() {
    for (const bool typed : {true, false}) {
      ScriptedConsole console;
      if (!typed) console.window().send_when_ready("Hi");
      console.window().launch();
      console.press(QKeySequence("Ctrl+3"));
      if (typed) console.send_prompt("Hi");
      QVERIFY(console.sent<Request>().empty());
      console.play(JobReady{{.has_tokenizer = true, .has_chat_template = true}});
      QCOMPARE(console.sent<Request>().size(), 1U);
      QCOMPARE(prompt_of(console.sent<Request>().back()), "user: Hi");
    }
  }

  void scrolling_up_suspends_following() {
    ScriptedConsole console;
    console.launch();
    console.send_prompt("Hi");
    const TokenGenerated lines{console.last_request(), 0, std::string(80, '\n')};
    QScrollBar& bar = *console.find<QTextEdit>("Conversation").verticalScrollBar();
    console.play(lines);
    EVENTUALLY(bar.maximum() > 0 && bar.value() == bar.maximum());
    const int end = bar.maximum();
    bar.setValue(10);
    console.play(lines);
    EVENTUALLY(bar.maximum() > end);
    QCOMPARE(bar.value(), 10);
  }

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

  void memory_is_the_gpu_or_the_process_or_unknown() {
    for (const DeviceKind device : {DeviceKind::Cpu, DeviceKind::Cuda}) {
      ScriptedConsole console;
      console.launch({}, two_host_plan(device));
      Telemetry telemetry{{running_rank(0), running_rank(1)}};
      telemetry.ranks[1].memory.reset();
      console.play(telemetry);
      QCOMPARE(console.rows("Memory of each rank"),
               QStringList({device == DeviceKind::Cpu ? "650.0 MiB" : "900.0 MiB", "unknown", "unknown", "unknown"}));
    }
  }

  void silent_rank_is_not_shown_as_current() {
    ScriptedConsole console;
    console.launch();
    const Telemetry unchanging{{running_rank(0)}};
    EVENTUALLY((console.post(unchanging), console.rows("Rank lanes").value(0).contains("Silent for")));
    QCOMPARE(console.rows("Memory of each rank").value(0), "unknown");
    QCOMPARE(console.chart_lines().size(), 1);
  }

  void history_breaks_where_memory_is_unknown_and_stays_bounded() {
    ui::MemoryHistory history;
    for (int second = 0; second <= 1000; ++second) {
      history.sample(second, {{.used_bytes = second == 990 ? std::nullopt : std::optional<int64_t>(second)}});
    }
    const std::vector<ui::MemoryHistory::Run> runs = history.runs();
    QCOMPARE(runs.size(), 2U);
    QCOMPARE(runs[0].points.front(), QPointF(-60, 940));
    QCOMPARE(runs[0].points.back(), QPointF(-11, 989));
    QCOMPARE(runs[1].points.front(), QPointF(-9, 991));
  }

  void verdict_stays_on_every_page_until_it_clears() {
    ScriptedConsole console;
    console.launch();
    console.post(Telemetry{{running_rank(0), running_rank(2)}});
    console.play(VerdictChanged{stall_verdict()});
    QVERIFY(console.rows("Rank lanes").at(0).contains("Waiting"));
    QVERIFY(console.rows("Rank lanes").at(2).contains("Suspect"));
    for (const char* keys : {"Ctrl+1", "Ctrl+2", "Ctrl+3", "Ctrl+4"}) {
      console.press(QKeySequence(keys));
      QCOMPARE(console.text("verdict"), "Rank 2 has stalled\n" + ui::to_qt(stall_verdict().message));
    }
    QCOMPARE(console.text("Evidence and advice"), "");
    console.click("Copy report");
    console.click("Evidence and advice");
    for (const QString& text : {console.text("Evidence and advice"), QApplication::clipboard()->text()}) {
      QVERIFY(text.contains("stopped by a signal") && text.contains("Continue it"));
    }
    QVERIFY(QApplication::clipboard()->text().contains("all-gather 1,842"));

    console.post(VerdictChanged{stall_verdict()});
    console.play(VerdictChanged{});
    QCOMPARE(console.text("verdict"), "");
    QCOMPARE(console.rows("Log").filter("all-gather 1,842").size(), 1);
  }

  void verdict_outlasts_stop() {
    ScriptedConsole console;
    console.launch();
    console.play(VerdictChanged{stall_verdict()});
    console.click("Stop");
    console.post(VerdictChanged{});
    console.play(JobEnded{.ended_ranks = 4});
    QCOMPARE(console.text("job status"), "Stopped\n4 ranks ended. No process remains.");
    QVERIFY(console.text("verdict").contains("Rank 2 (node-b"));
    console.click("Dismiss");
    QCOMPARE(console.text("verdict"), "");
  }

  void restart_stops_first_and_drops_the_drill() {
    ScriptedConsole console({.model = "a/b", .drill = Drill{}});
    console.launch();
    console.play(VerdictChanged{stall_verdict()});
    console.click("Restart");
    QCOMPARE(console.sent<StopJob>().size(), 1U);
    QCOMPARE(console.sent<LaunchJob>().size(), 1U);
    console.play(JobEnded{.ended_ranks = 4});
    const JobOptions again = console.sent<LaunchJob>().at(1).options;
    QVERIFY(again.model == "a/b" && !again.drill);
    QCOMPARE(console.text("verdict"), "");
  }

  void log_filters_copies_and_counts_what_it_drops() {
    ScriptedConsole console;
    console.launch();
    console.press(QKeySequence("Ctrl+4"));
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

  void both_themes_are_legible_and_fit_a_small_screen() {
    ScriptedConsole console;
    console.launch();
    console.send_prompt("Hi");
    console.play(VerdictChanged{stall_verdict()});
    for (const ui::Theme theme : {ui::Theme::Dark, ui::Theme::Light}) {
      ui::choose_theme(theme);
      QCOMPARE(ui::chosen_theme(), theme);
      QCOMPARE(console.window().grab().toImage().pixelColor(400, 714).lightness() < 128, theme == ui::Theme::Dark);
      for (const ui::Tone tone :
           {ui::Tone::Text, ui::Tone::Muted, ui::Tone::Accent, ui::Tone::Good, ui::Tone::Warning, ui::Tone::Bad}) {
        QVERIFY(contrast(ui::color(tone), ui::surface_color()) >= 4.5);
        QVERIFY(contrast(ui::color(tone), ui::tint(tone)) >= 4.5);
      }
      QCOMPARE(console.window().size(), QSize(1280, 720));
      QCOMPARE(console.text("Conversation"), "Hi\nHeld up");
    }
  }
};

}  // namespace lockstep::test

QTEST_MAIN(lockstep::test::RunningTest)
#include "running_test.moc"
