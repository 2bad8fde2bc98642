// Retakes the manual's pictures from a real job: four ranks of a real model on two SSH servers, one of them frozen.

#include <QApplication>
#include <csignal>

#include "engine/os/files.h"
#include "engine/os/folders.h"
#include "tests/ui/real_job.h"
#include "ui/state/text.h"
#include "ui/widgets/theme.h"

namespace lockstep::test {
namespace {

void wait_for(const char* what, const std::function<bool()>& condition) {
  constexpr int kTimeoutSeconds = 900;  // The model may have to be downloaded.
  if (!eventually(condition, kTimeoutSeconds)) throw environment_error("Gave up waiting for {}.", what);
}

void save(const QPixmap& picture, const std::filesystem::path& file) {
  if (!picture.save(ui::to_qt(file.native()))) throw environment_error("Cannot write {}.", file.native());
}

void take_pictures(const std::filesystem::path& images) {
  const TempFolder folder;
  ClusterConsole console(
      {{"HF_HOME", environment_variable("HF_HOME").value_or(user_folder(UserFolder::Cache) / "huggingface")}});
  console.write_hostfile_in_window(folder.path() / "hosts");
  console.press(QKeySequence("Ctrl+2"));
  console.type("Model", "HuggingFaceTB/SmolLM2-135M-Instruct");
  console.type("Context", "2048");
  wait_for("the plan", [&] { return !console.rows("Plan and progress of ranks").empty(); });
  console.type("Memory limit", "256MiB");
  console.click("Fewer options");
  console.press(QKeySequence("Ctrl+2"));
  QTest::qWait(1500);
  save(console.window().grab(), images / "launch.png");
  console.click("Launch");
  wait_for("the launch", [&] { return console.job().phase != JobPhase::Launching; });
  if (!console.job().active()) throw environment_error("{}", console.text("launch failure").toStdString());

  console.click("Options");
  console.type("Seed", "7");
  console.click("Options");
  console.send_prompt("What is the capital of France?");
  wait_for("the first answer", [&] { return console.button("Send") != nullptr; });
  wait_for("the chart to fill", [&] { return console.job().now_seconds > 20; });
  console.send_prompt("Suggest ten things to do there on a rainy day.");
  const auto during_the_answer = [&](const char* what, const std::function<bool()>& condition) {
    wait_for(what, [&] { return condition() || console.button("Send") != nullptr; });
    if (console.button("Send") != nullptr) throw environment_error("The answer ended before {}.", what);
  };
  during_the_answer("a busy moment", [&] {
    const QString lane = console.rows("Rank lanes").at(2);
    return console.transcript().size() > 480 && lane.contains("Computing") && lane.contains("layer");
  });
  console.signal_rank(2, SIGSTOP);
  save(console.window().grab(), images / "console.png");

  during_the_answer("the verdict", [&] { return !console.text("verdict").isEmpty(); });
  ui::apply_theme(ui::Theme::Dark);
  console.click("Evidence");
  QTest::qWait(3000);
  save(console.window().grab(), images / "stall.png");
}

}  // namespace
}  // namespace lockstep::test

int main(int argc, char** argv) {
  const QApplication application(argc, argv);
  try {
    if (argc != 2) throw lockstep::bad_input("Name the folder for the pictures.");
    lockstep::test::take_pictures(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
