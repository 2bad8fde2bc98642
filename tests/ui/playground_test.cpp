// The playground, against a scripted controller.

#include <QLabel>
#include <QPushButton>
#include <QScrollArea>
#include <QScrollBar>
#include <QTextEdit>
#include <QTextFrame>
#include <algorithm>
#include <cmath>

#include "engine/os/files.h"
#include "tests/ui/scripted.h"
#include "ui/state/text.h"
#include "ui/widgets/text/markdown.h"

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

}  // namespace

class PlaygroundTest : public QObject {
  Q_OBJECT

 private Q_SLOTS:
  void answer_streams_as_plain_text_and_ends_with_figures() {
    ScriptedConsole console;
    console.launch();
    console.send_prompt("<i>Hi</i>");
    const RequestId id = console.last_request();
    console.play(PrefillProgress{id, 0, 512, 2048});
    QVERIFY(console.transcript().contains("512 of 2,048 tokens"));
    QCOMPARE(console.text("Prompt read"), "25%");
    console.play(TokenGenerated{id, 0, "<b>Bold"});
    QCOMPARE(console.transcript(), "<i>Hi</i>\n<b>Bold\nWriting · 1 token");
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
        console.transcript(),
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
    console.click("New");
    QCOMPARE(console.sent<CancelRequest>().at(0).request, old);
    console.send_prompt("Two");
    console.post(TokenGenerated{old, 0, "late"});
    console.play(SequenceFinished{.request = old, .text = "late"});
    QCOMPARE(prompt_of(console.sent<Request>().back()), "user: Two");
    QCOMPARE(console.transcript(), "Two\nReading the prompt");
  }

  void sampling_options_are_checked_and_sent() {
    ScriptedConsole console;
    console.launch();
    console.click("Options");
    console.type("Seed", "-1");
    QCOMPARE(console.text("composer note"), "Seed must be a whole number from 0, not '-1'.");
    console.type("Seed", "18446744073709551615");
    console.type("Top-p", "2");
    console.send_prompt("Hi");
    QVERIFY(console.text("composer note").contains("from 0 to 1"));
    QVERIFY(console.sent<Request>().empty());
    console.type("Top-p", "0.9");
    console.type("Temperature", "0,5");
    console.type("Max tokens", "12");
    console.type("Logit bias", "5:-100, 7:2.5");
    console.type("Stop at", R"(\n\n|a\|b)");
    console.type("System prompt", "Be brief.");
    console.click("Ignore end tokens");
    console.click("Send");
    const GenerationOptions options = console.sent<Request>().at(0).options;
    QVERIFY(options.temperature == 0.5 && options.top_p == 0.9 && options.max_new_tokens == 12);
    QVERIFY(options.seed == UINT64_MAX && options.ignore_eos);
    QVERIFY(options.logit_bias.at(1).token == 7 && options.logit_bias.at(1).bias == 2.5);
    QVERIFY(options.stop == std::vector<std::string>({"\n\n", "a|b"}));
    QCOMPARE(prompt_of(console.sent<Request>().at(0)), "system: Be brief.\nuser: Hi");
  }

  void escape_stops_generating() {
    ScriptedConsole console;
    console.launch();
    console.send_prompt("Hi");
    console.play(TokenGenerated{console.last_request(), 0, "Hel"});
    console.press(QKeySequence("Esc"));
    QCOMPARE(console.sent<CancelRequest>().at(0).request, console.last_request());
    console.play(SequenceFinished{.request = console.last_request(), .text = "Hel", .reason = FinishReason::Cancelled});
    QVERIFY(console.transcript().startsWith("Hi\nHel\nStopped"));
    QVERIFY(console.button("Send") != nullptr);
  }

  void failure_keeps_the_prompt_and_the_partial_answer() {
    ScriptedConsole console;
    console.launch();
    console.send_prompt("Hi");
    console.post(TokenGenerated{console.last_request(), 0, "Hel"});
    console.play(RequestFailed{console.last_request(), {ErrorKind::Fault, "Rank 1 exited."}});
    QCOMPARE(console.transcript(), "Hi\nHel\nNot finished · Rank 1 exited.");
    QCOMPARE(console.text("Prompt"), "Hi");
  }

  void early_prompts_wait_to_learn_of_the_template() {
    for (const bool typed : {true, false}) {
      ScriptedConsole console;
      if (!typed) console.reopen({}, {.prompt = "Hi"});
      console.press(QKeySequence("Ctrl+R"));
      console.press(QKeySequence("Ctrl+3"));
      if (typed) console.send_prompt("Hi");
      console.play(JobStatus{JobPhase::Ready});  // It may reach the window a batch before JobReady does.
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
    const TokenGenerated lines{console.last_request(), 0, QString("A line\n").repeated(80).toStdString()};
    QScrollBar& bar = *console.find<QScrollArea>("Conversation").verticalScrollBar();
    console.play(lines);
    EVENTUALLY(bar.maximum() > 0 && bar.value() == bar.maximum());
    const int end = bar.maximum();
    bar.setValue(10);
    console.play(lines);
    EVENTUALLY(bar.maximum() > end);
    QCOMPARE(bar.value(), 10);
  }

  void a_job_that_cannot_carry_on_takes_no_prompt() {
    ScriptedConsole console;
    console.launch();
    console.type("Prompt", "Hi");
    console.play(status_with(Verdict{.kind = VerdictKind::Exited, .ranks = {1}}, JobCondition::Failed));
    QVERIFY(!console.button("Send")->isEnabled());
    QCOMPARE(console.text("composer note"), "The job cannot carry on. Restart it first.");
    console.begin_restart({});
    QVERIFY(console.button("Send")->isEnabled());
  }

  void markdown_is_the_same_streamed_or_whole_and_loads_nothing() {
    const QString text =
        "# Title\n\n7. **bold `code`** and *thin*\n- 2 * 3 * 4\n\n```c\n# <b>x</b> **y**\n\nz\n```\n"
        "| a | b |\n|---|---|\n| 1 | 2 |\n\n![i](file:///x.png) [l](http://x) <img src=x>";
    QTextDocument whole;
    QTextDocument streamed;
    ui::MarkdownWriter(whole, true).write(text);
    ui::MarkdownWriter writer(streamed, true);
    for (qsizetype size = 1; size <= text.size(); ++size) writer.write(text.left(size));
    QCOMPARE(streamed.toPlainText(), whole.toPlainText());
    QCOMPARE(whole.toPlainText().split('\n', Qt::SkipEmptyParts),
             QStringList({"Title", "7. bold code and thin", "•  2 * 3 * 4", "# <b>x</b> **y**", "z", "a", "b", "1", "2",
                          "![i](file:///x.png) [l](http://x) <img src=x>"}));
    for (const QTextDocument* document : {&whole, &streamed}) {
      QCOMPARE(document->find("bold").charFormat().fontWeight(), QFont::DemiBold);
      QVERIFY(document->find("thin").charFormat().fontItalic());
      QVERIFY(document->find("z").blockFormat().boolProperty(ui::kIsCode));
      QCOMPARE(document->rootFrame()->childFrames().size(), 1);
      for (const QTextFormat& format : document->allFormats()) {
        QVERIFY(!format.isImageFormat() && !format.toCharFormat().isAnchor());
      }
    }
  }

  void markdown_loses_nothing_that_a_model_wrote() {
    const auto lines_of = [](const QString& text) {
      QTextDocument document;
      ui::MarkdownWriter(document, true).write(text);
      return document.toPlainText().split('\n', Qt::SkipEmptyParts);
    };
    for (const char* text : {R"(2*3*4 in __init__ at ~5 to ~9, \(x\) &amp; <b>)", "[1]: http://x", "10. a\n9. b\n8) c",
                             "Items:\n-", "**half", "42.", "| a |\n|---|\n| 1 | 2 |"}) {
      QCOMPARE(lines_of(text), QString(text).split('\n'));
    }
    QCOMPARE(lines_of("```\nopen\n\n  fence"), QStringList({"open", "  fence"}));
    QCOMPARE(lines_of("- a\n  - b\n\n  c\n> d"), QStringList({"•  a", "•  b", "c", "d"}));
    QCOMPARE(lines_of("1. a\n   ````md\n   ```\n   ````\n**b**"), QStringList({"1. a", "   ```", "b"}));
  }

  void thinking_is_folded_and_not_sent_again() {
    ScriptedConsole console;
    console.launch();
    console.converse("One", "<think>\nHmm.\n</think>\n\nTwo");
    QVERIFY(console.transcript().startsWith("One\nTwo\nFinished"));
    console.click("Show thinking");
    QVERIFY(console.transcript().startsWith("One\nHmm.\nTwo"));
    console.send_prompt("Three");
    QCOMPARE(prompt_of(console.sent<Request>().back()), "user: One\nassistant: Two\nuser: Three");
    QCOMPARE(ui::split_thinking("Hmm</think>Two").answer, "Two");
    QCOMPARE(ui::split_thinking("Use <think> and </think>.").answer, "Use <think> and </think>.");
  }

  void sequences_stand_side_by_side_and_the_chat_keeps_the_chosen_one() {
    ScriptedConsole console;
    console.launch();
    console.click("Options");
    console.type("Sequences", "2");
    console.send_prompt("One");
    console.play(SequenceFinished{.request = console.last_request(), .sequence = 1, .text = "Right"});
    QVERIFY(console.button("Send") == nullptr);
    console.play(SequenceFinished{.request = console.last_request(), .text = "Left"});
    const QList<QTextEdit*> texts = console.find("Conversation").findChildren<QTextEdit*>();
    const auto place = [&](const QString& text) {
      return (*std::ranges::find(texts, text, &QTextEdit::toPlainText))->mapTo(&console.window(), QPoint());
    };
    EVENTUALLY(place("Left").y() == place("Right").y() && place("Left").x() < place("Right").x());
    console.click("Keep");
    console.send_prompt("Two");
    QCOMPARE(prompt_of(console.sent<Request>().back()), "user: One\nassistant: Right\nuser: Two");
  }

  void regenerate_keeps_every_answer_and_the_chat_goes_on_from_the_one_shown() {
    ScriptedConsole console;
    console.launch();
    console.converse("One", "Two");
    QVERIFY(console.button("←") == nullptr);
    console.click("Regenerate");
    QCOMPARE(prompt_of(console.sent<Request>().back()), "user: One");
    console.press(QKeySequence("Ctrl+["));
    console.play(SequenceFinished{.request = console.last_request(), .text = "Again"});
    QVERIFY(console.transcript().startsWith("One\nAgain\n") && !console.button("→")->isEnabled());
    QCOMPARE(console.text("version"), "2 of 2");
    console.press(QKeySequence("Ctrl+["));
    QVERIFY(console.transcript().startsWith("One\nTwo\n") && !console.button("←")->isEnabled());
    console.converse("Three", "Four");
    QCOMPARE(prompt_of(console.sent<Request>().back()), "user: One\nassistant: Two\nuser: Three");

    console.reopen();
    console.press(QKeySequence("Ctrl+H"));
    console.choose("One");
    console.click("→");
    QVERIFY(console.transcript().startsWith("One\nAgain\n") && !console.transcript().contains("Four"));
    console.click("←");
    QVERIFY(console.transcript().startsWith("One\nTwo\n") && console.transcript().contains("Four"));
  }

  void only_an_attempt_without_text_is_replaced() {
    ScriptedConsole console;
    console.launch();
    console.converse("One", "Two");
    for (const char* text : {"", "Half", ""}) {
      console.click("Regenerate");
      console.post(TokenGenerated{console.last_request(), 0, text});
      console.play(RequestFailed{console.last_request(), {}});
    }
    QCOMPARE(console.text("version"), "3 of 3");
    for (const char* earlier : {"One\nHalf\n", "One\nTwo\n"}) {
      console.click("←");
      QVERIFY(console.transcript().startsWith(earlier));
    }
  }

  void an_edit_keeps_the_old_turn_and_all_that_followed() {
    ScriptedConsole console;
    console.launch();
    console.converse("One", "Two");
    console.converse("Three", "Four");
    console.press(QKeySequence("Ctrl+Shift+E"));
    console.converse("Five", "Six");
    console.type("Prompt", "A draft");
    QTest::mouseClick(
        console.find("Conversation").findChild<QLabel*>("sent prompt")->parentWidget()->findChild<QPushButton*>(),
        Qt::LeftButton);
    QCOMPARE(console.text("Prompt"), "One");
    console.converse("Uno", "Dos");
    QCOMPARE(prompt_of(console.sent<Request>().back()), "user: Uno");
    QVERIFY(console.transcript().startsWith("Uno\nDos\n") && !console.transcript().contains("Six"));
    QCOMPARE(console.text("Prompt"), "A draft");
    console.click("←");
    QVERIFY(console.transcript().startsWith("One\nTwo\n") && console.transcript().contains("Five\nSix"));
    console.click("←");
    QVERIFY(console.transcript().startsWith("One\nTwo\n") && console.transcript().contains("Three\nFour"));
  }

  void probabilities_are_asked_for_with_the_same_seed() {
    ScriptedConsole console;
    console.launch();
    console.converse("One", " a");
    QVERIFY(!console.sent<Request>().back().options.top_logprobs);
    console.click("Probabilities");
    const Request again = console.sent<Request>().back();
    QVERIFY(again.options.seed == 7U && again.options.top_logprobs == 5 && again.options.max_new_tokens == 3);
    const ScoredToken chosen{1, " a", std::log(0.25)};
    console.post(TokenGenerated{again.id, 0, " a", TokenScores{chosen, {{2, "\n", std::log(0.5)}, chosen}}});
    console.play(SequenceFinished{.request = again.id, .text = " b"});
    QCOMPARE(console.rows("Token probabilities"), QStringList{"·a | 25.0% | ↵ 50.0%"});
    QVERIFY(console.text("token status").startsWith("Another text"));
  }

  void conversations_are_exported_and_deleted() {
    ScriptedConsole console;
    console.launch();
    console.converse("One", "Two");
    for (const auto& [name, content] : {std::pair{"out.md", "## Prompt\n\nOne\n\n"}, {"out.json", R"("version": 1)"}}) {
      console.click("Export…");
      console.pick_file(console.home().path() / name);
      EVENTUALLY(console.text("message").contains(name));
      QVERIFY(ui::to_qt(read_file(console.home().path() / name)).contains(content));
    }
    QVERIFY(!std::filesystem::is_empty(console.home().path() / "data/lockstep/conversations"));
    console.command("delete conversation");
    console.click("Delete");
    EVENTUALLY(std::filesystem::is_empty(console.home().path() / "data/lockstep/conversations"));
  }

  void a_long_conversation_shows_its_end_and_keeps_it_all() {
    ScriptedConsole console;
    console.launch();
    for (int turn = 0; turn < 14; ++turn) console.converse(ui::phrase("Q{}", turn), "A");
    QVERIFY(console.transcript().startsWith("Q2\n"));
    console.click("Show earlier turns");
    EVENTUALLY(console.transcript().contains("Q0\n"));
    QCOMPARE(console.session().conversation.turns().size(), 14U);
  }
};

}  // namespace lockstep::test

QTEST_MAIN(lockstep::test::PlaygroundTest)
#include "playground_test.moc"
