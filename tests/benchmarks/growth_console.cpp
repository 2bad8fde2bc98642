// How the window's processor time and memory grow with each of its inputs, from the usual size to ten times that.
// Usage: QT_QPA_PLATFORM=offscreen growth_console

#include <QApplication>
#include <QClipboard>
#include <QDialog>
#include <QProcess>
#include <array>
#include <string>

#include <sys/resource.h>

#include "tests/ui/scripted.h"
#include "tests/ui/simulated_job.h"
#include "ui/state/text.h"

namespace lockstep::test {
namespace {

std::string conversation_file(int turns) {
  const ui::Turn turn{
      .prompt = "Why?",
      .chat = true,
      .replies = {{.text = QString("Because **of** this. ").repeated(200), .state = ui::ReplyState::Finished}}};
  QJsonObject document = conversation_of(turn, turns);
  document["title"] = "Why?";
  return ui::document_text("conversation", document);
}

void survey_hosts(ScriptedConsole& console, int hosts) {
  std::string text;
  for (int host = 0; host < hosts; ++host) text += fmt::format("gpu-{} slots=8\n", host);
  console.press(QKeySequence("Ctrl+1"));
  console.session().hostfile.open(console.home().write("hosts", text).c_str());
  const Recording& survey = console.query(LaunchGoal::Survey);
  for (int host = 0; host < hosts; ++host) {
    survey.post(HostProgress{.host = fmt::format("gpu-{}", host)});
    survey.post(HostSurveyed{fmt::format("gpu-{}", host), {.devices = std::vector<DeviceInfo>(8)}});
  }
  eventually([&] { return !console.session().cluster.query().busy(); });
}

void open_conversation(ScriptedConsole& console, int turns) {
  console.home().write("data/lockstep/conversations/one.json", conversation_file(turns));
  console.session().conversation.open("one");
  eventually([&] { return !console.session().conversation.turns().empty(); });
}

void list_conversations(ScriptedConsole& console, int count) {
  const std::string text = conversation_file(5);
  for (int id = 0; id < count; ++id) console.home().write(fmt::format("data/lockstep/conversations/{}.json", id), text);
  console.press(QKeySequence("Ctrl+H"));
  eventually([&] { return console.window().findChild<QDialog*>() != nullptr; });
}

void stream_answer(ScriptedConsole& console, int tokens) {
  console.launch();
  console.send_prompt("Go on.");
  for (int token = 1; token <= tokens; ++token) {
    TokenGenerated next{console.last_request(), 0, token % 60 == 0 ? ".\n\n" : " token"};
    token % 50 == 0 ? console.play(std::move(next)) : console.post(std::move(next));
  }
}

/// As one word, which is the hardest to wrap.
void paste_prompt(ScriptedConsole& console, int characters) {
  console.press(QKeySequence("Ctrl+3"));
  QApplication::clipboard()->setText(QString(characters, 'x'));
  QTest::keySequence(&console.find("Prompt"), QKeySequence::Paste);
}

void watch_ranks(ScriptedConsole& console, int ranks) {
  const SimulatedJob job(ranks / 8, 8);
  console.launch({.has_tokenizer = true}, job.plan());
  for (int report = 1; report <= 10; ++report) console.play(job.running(report));
}

struct Case {
  const char* name;
  int usual;
  void (*run)(ScriptedConsole&, int size);
};

constexpr std::array<Case, 6> kCases{{{"Hosts of a hostfile, surveyed", 256, survey_hosts},
                                      {"Turns of a conversation, opened", 100, open_conversation},
                                      {"Conversations, listed", 200, list_conversations},
                                      {"Characters of a prompt, pasted as one word", 100'000, paste_prompt},
                                      {"Tokens of an answer, streamed", 2000, stream_answer},
                                      {"Ranks, for ten reports", 128, watch_ranks}}};

rusage usage() {
  rusage used{};
  ::getrusage(RUSAGE_SELF, &used);
  return used;
}

/// Prints the user time of the case itself, and the peak memory of the whole process.
void measure(const Case& subject, int size) {
  const auto seconds = [] {
    const timeval time = usage().ru_utime;
    return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_usec) / 1e6);
  };
  ScriptedConsole console;
  console.stop_testing_models();
  const double before = seconds();
  subject.run(console, size);
  QCoreApplication::processEvents();
  fmt::print("{}, {}: {:.3f} s, {} MiB\n", subject.name, size, seconds() - before, usage().ru_maxrss / 1024);
}

}  // namespace
}  // namespace lockstep::test

int main(int argc, char** argv) {
  using lockstep::test::kCases;
  const QApplication application(argc, argv);
  if (argc == 3) {
    lockstep::test::measure(kCases.at(std::stoul(argv[1])), std::stoi(argv[2]));
    return 0;
  }
  for (size_t index = 0; index < kCases.size(); ++index) {
    for (const int size : {kCases[index].usual, 10 * kCases[index].usual}) {
      if (QProcess::execute(argv[0], {QString::number(index), QString::number(size)}) != 0) return 1;
    }
  }
  return 0;
}
