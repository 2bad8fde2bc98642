// Draws every page empty, busy and failed, for a person to look at. The job is simulated, so that it can have GPUs.

#include <QApplication>
#include <QComboBox>
#include <QDialog>
#include <QPainter>
#include <QTabBar>

#include "engine/os/files.h"
#include "tests/ui/scripted.h"
#include "tests/ui/simulated_job.h"
#include "ui/state/text.h"
#include "ui/widgets/theme.h"

namespace lockstep::test {
namespace {

constexpr const char* kAnswer =
    "<think>They want code and a comparison.</think>\n## Reversing a list\n\nUse **slicing** for a copy, or "
    "`reverse()` "
    "in place:\n\n```python\ndef backwards(items):\n    return items[::-1]\n```\n\n| Way | Copies |\n|---|---|\n"
    "| Slice | yes |\n| `reverse()` | no |\n\n1. Both take *linear* time.\n2. Only slicing works on tuples.\n";

class Gallery {
 public:
  Gallery(std::filesystem::path folder, ui::Theme theme) : folder_(std::move(folder)), theme_(theme) {
    console_.stop_testing_models();
    ui::apply_theme(theme);
  }

  void draw() {
    shoot("welcome");
    shoot_pages("empty", "123456");
    draw_setup();
    draw_running();
    draw_failure();
    draw_many_ranks();
  }

 private:
  void shoot(const std::string& name) {
    QTest::qWait(350);
    QPixmap picture = console_.window().grab();
    for (QDialog* dialog : console_.window().findChildren<QDialog*>()) {
      if (!dialog->isVisible()) continue;
      QPainter painter(&picture);
      painter.fillRect(picture.rect(), QColor(0, 0, 0, 90));
      painter.drawPixmap(console_.window().rect().center() - dialog->rect().center(), dialog->grab());
    }
    const std::filesystem::path file =
        folder_ / fmt::format("{}-{}.png", theme_ == ui::Theme::Dark ? "dark" : "light", name);
    if (!picture.save(ui::to_qt(file.native()))) throw environment_error("Cannot write {}.", file.native());
  }

  void go_to(char page) { Q_EMIT console_.session().page_wanted(static_cast<ui::Page>(page - '1')); }

  void shoot_pages(const std::string& state, std::string_view pages) {
    for (const char page : pages) {
      go_to(page);
      shoot(fmt::format("{}-{}", state, page));
    }
  }

  void shoot_monitor(const std::string& state) {
    go_to('4');
    for (const int view : {1, 2, 0}) {
      console_.find<QTabBar>("Monitor view").setCurrentIndex(view);
      shoot(fmt::format("{}-4{}", state, static_cast<char>('a' + view)));
    }
  }

  void draw_setup() {
    go_to('1');
    console_.session().hostfile.open(
        ui::to_qt(console_.home()
                      .write("hostfile", "# The lab\ngpu-01 slots=2\ngpu-02 slots=2\nann@spare port=2201\n")
                      .native()));
    const Recording& survey = console_.query(LaunchGoal::Survey);
    const std::vector<RankPlan>& ranks = job_.plan().ranks;
    for (const char* host : {"gpu-01", "gpu-02"}) {
      survey.post(HostCheck{host, "ssh", CheckOutcome::Passed, "Logged in as ann with a key, in 0.2 s."});
      survey.post(HostCheck{host, "driver", CheckOutcome::Passed, "NVIDIA 550.54, CUDA 12.4."});
      survey.post(HostSurveyed{host, {.version = LOCKSTEP_VERSION, .devices = {ranks[0].device, ranks[1].device}}});
    }
    shoot("busy-1");
    survey.post(HostCheck{"spare", "ssh", CheckOutcome::Failed, "Connecting to spare, port 2201: Connection refused.",
                          "Check that its SSH server listens on that port."});
    shoot("failed-1a");
    console_.click_cell("Hosts of the hostfile", 2);
    console_.session().hostfile.edit(console_.text("Hostfile text") + "gpu-03 gpus=4\n");
    shoot("failed-1b");
    console_.session().hostfile.text().undo();

    go_to('2');
    QTest::qWait(600);  // For the window to ask about these hosts, in place of this computer.
    const Recording& planning = console_.query(LaunchGoal::Plan);
    planning.post(
        JobPlanned{job_.plan(),
                   {R"({"model_type": "qwen2", "hidden_size": 5120, "intermediate_size": 27648, "num_hidden_layers": 64,
                                  "num_attention_heads": 40, "num_key_value_heads": 8, "vocab_size": 152064,
                                  "max_position_embeddings": 32768})",
                    DType::BFloat16}});
    planning.post(JobEnded{});
    shoot("busy-2a");
    console_.find<QComboBox>("Tune for").setCurrentIndex(1);
    QTest::qWait(400);
    shoot("busy-2e");
    console_.click("More options");
    console_.type("Memory limit", "12GiB");
    QTest::qWait(400);
    shoot("failed-2");
    console_.click("Offload layers that do not fit");
    QTest::qWait(400);
    shoot("busy-2d");
    console_.type("Memory limit", "");
    console_.click("Fewer options");
    console_.click("Browse…");
    shoot("dialog-models");
    console_.click("Close");
    console_.click("Launch");
    console_.post(HostProgress{"gpu-01", HostStage::Downloading, "model-00003-of-00017.safetensors", int64_t{11} << 30,
                               int64_t{61} << 30});
    console_.play(HostProgress{"gpu-02", HostStage::Connecting});
    console_.play(SecretQuestion{{"gpu-02", "Password for ann@gpu-02", false, true}});
    shoot("dialog-login");
    console_.click("Log in");
    shoot("busy-2b");
    console_.post(JobPlanned{job_.plan()});
    console_.play(Telemetry{{{.rank = 0, .recorder = {.phase = RankPhase::Loading, .loaded_bytes = int64_t{9} << 30}},
                             {.rank = 1, .recorder = {.phase = RankPhase::Joining}}}});
    shoot("busy-2c");
  }

  void draw_running() {
    console_.become_ready({{.has_tokenizer = true, .has_chat_template = true}});
    shoot("ready-3");
    summary_.api_url = "http://127.0.0.1:8000";
    summary_.batch = {
        .input = "/data/prompts",
        .progress = BatchProgress{412, 100, 2, 486},
        .errors = {{"q17.json", "There is no \"prompt\"."}, {"q233.json", "The prompt is too long: 9,120 tokens."}}};
    for (int second = 1; second <= 55; ++second) advance();
    console_.converse("How do I reverse a list in Python?", "With `reversed()`.");
    console_.click("Regenerate");
    console_.play(SequenceFinished{.request = console_.last_request(), .text = kAnswer, .reason = FinishReason::Stop});
    advance();
    shoot("busy-3a");
    console_.click("Options");
    console_.type("Sequences", "2");
    shoot("busy-3b");
    console_.click("Options");
    console_.send_prompt("And a string?");
    console_.post(TokenGenerated{console_.last_request(), 0,
                                 "The same slice works: `text[::-1]` gives a new string, since strings cannot be"});
    console_.post(TokenGenerated{console_.last_request(), 1, "Strings have no `reverse()`, so"});
    console_.post(LogLine{"gpu-01", 0, "NCCL 2.28.9: 2 ranks over host memory"});
    console_.post(LogLine{"gpu-02", 2, "Recorded graphs for 1 to 64 sequences"});
    advance();
    shoot("busy-3c");
    console_.session().selection.select(2);
    advance();
    shoot_monitor("busy");
    advance();
    shoot_pages("busy", "56");
    console_.click("Stop job");
    shoot("dialog-stop");
    console_.click("Cancel");
    console_.press(QKeySequence("Ctrl+Shift+P"));
    shoot("dialog-commands");
    console_.click("Close");
    console_.session().selection.select(std::nullopt);
  }

  void draw_failure() {
    const auto stall = [&](double waited) {
      auto [telemetry, verdict] = job_.stalled(console_.job().now_seconds, 2, waited);
      console_.post(std::move(telemetry));
      console_.play(status_with(verdict));
    };
    stall(4);
    shoot_pages("failed", "35");
    stall(5);
    shoot_monitor("failed");
    summary_.api_url.reset();
    summary_.api_failure = {.message = "Cannot listen on 127.0.0.1:8000: Address already in use."};
    console_.play(summary_);
    shoot_pages("failed", "6");
    console_.window().close();
    shoot("dialog-close");
    console_.click("Cancel");
    console_.click("Stop job");
    console_.click("Stop anyway");
    console_.play(JobEnded{.ended_ranks = 4});
    shoot_pages("ended", "35");
  }

  void draw_many_ranks() {
    job_ = SimulatedJob(32, 8);
    console_.click("Launch");
    console_.play(JobPlanned{job_.plan()});
    shoot("many-2");
    console_.become_ready({{.has_tokenizer = true}});
    for (int second = 1; second <= 5; ++second) advance();
    auto [telemetry, verdict] = job_.stalled(console_.job().now_seconds, 170, 4);
    console_.post(std::move(telemetry));
    console_.play(status_with(verdict));
    shoot_pages("many", "35");
    shoot_monitor("many");
  }

  void advance() {
    console_.clock_seconds += 1;
    const double now = console_.job().now_seconds + 1;
    summary_.generated_tokens += 420 + static_cast<int>(60 * std::sin(now / 3));
    summary_.running_sequences = std::min(static_cast<int>(now), 12);
    summary_.waiting_sequences = static_cast<int>(now / 7) % 4 * 3;
    console_.post(summary_);
    console_.play(job_.running(now));
  }

  std::filesystem::path folder_;
  ui::Theme theme_;
  SimulatedJob job_{2, 2};
  JobSummary summary_;
  ScriptedConsole console_{{.model = "Qwen/Qwen2.5-32B-Instruct"}, true};
};

}  // namespace
}  // namespace lockstep::test

int main(int argc, char** argv) {
  const QApplication application(argc, argv);
  try {
    if (argc != 3) throw lockstep::bad_input("Name the folder for the pictures, and 'light' or 'dark'.");
    std::filesystem::create_directories(argv[1]);
    using lockstep::ui::Theme;
    lockstep::test::Gallery(argv[1], std::string_view(argv[2]) == "dark" ? Theme::Dark : Theme::Light).draw();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
