// The program itself under signals, and real launches in a home or on GPUs that cannot be used.

#include <csignal>

#include <fcntl.h>
#include <unistd.h>

#include "engine/os/files.h"
#include "engine/os/process.h"
#include "engine/os/unique_fd.h"
#include "tests/job/launch/stand_ins/contents.h"
#include "tests/ui/real_job.h"
#include "ui/state/text.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

/// The window, a controller, a relay, an agent and two ranks.
constexpr size_t kProcessesOfAJob = 6;

QStringList tiny_launch() { return {"--model", ui::to_qt(fixture("llama").native()), "--device", "cpu", "--launch"}; }

/// lockstep-console, with every process that it starts marked by the folder's name. It leads a process group, as a
/// shell's command does. QProcess would start it in a way that ThreadSanitizer does not survive.
class ConsoleProgram {
 public:
  ConsoleProgram(const QStringList& arguments, const char* platform) {
    std::vector<std::string> command{"env"};
    for (const char* name : {"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM", "DBUS_SESSION_BUS_ADDRESS"}) {
      command.insert(command.end(), {"-u", name});
    }
    if (platform != nullptr) command.push_back(fmt::format("QT_QPA_PLATFORM={}", platform));
    command.push_back(program("lockstep-console"));
    for (const QString& argument : arguments) command.push_back(argument.toStdString());
    const UniqueFd output(::open(folder_.write("output", "").c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
    process_ = std::make_unique<ChildProcess>(ChildProcess::Setup{command, {-1, output.get(), output.get()}});
  }

  int id() const { return process_->id(); }
  QByteArray output() const { return QByteArray::fromStdString(read_file(folder_.path() / "output")); }
  std::vector<int> processes() const { return processes_mentioning(folder_.path()); }

  /// -1 if it crashed or does not end.
  int finish() const {
    eventually([&] { return process_->exit().has_value(); });
    return process_->exit().value_or(ExitStatus{}).code.value_or(-1);
  }

 private:
  PrivateHome folder_;
  std::unique_ptr<ChildProcess> process_;
};

/// A build without a CUDA back end, and stand-ins for NVIDIA's driver and libraries.
class BareBuild : public TempFolder {
 public:
  BareBuild() {
    fs::create_directory(path() / "bin");
    for (const char* name : {"lockstep", "lockstep-node"}) fs::copy_file(program(name), path() / "bin" / name);
    write("driver/libnvidia-ml.so.1", stand_in_driver());
    write("driver/libnccl.so.2", stand_in_library(22809, 13));
    write("driver/libcublasLt.so.13", stand_in_library(13100, 13));
  }

  void add_backend() const { write("lib/liblockstep-cuda13.so", stand_in_backend(13000)); }

  /// A window whose hostfile has the hosts a and b, with these settings.
  Driver open_console(const std::string& settings) const {
    std::string hosts;
    for (const int host : {0, 1}) {
      hosts += fmt::format(
          R"({0:c} ssh=no slots=1 wrapper="env XDG_CACHE_HOME={1} LD_LIBRARY_PATH={1}/driver" env=STAND_IN_HOST={2} {3})"
          "\n",
          'a' + host, path().string(), host, settings);
    }
    return {[this](ui::Services& services) { services = ui::engine_services(path() / "bin/lockstep-node"); },
            {{.model = fixture("llama"), .hostfile = write("hosts", hosts)}}};
  }
};

void expect_refusal(const Driver& console, const QString& cause) {
  console.press(QKeySequence("Ctrl+2"));
  console.click("Launch");
  EVENTUALLY(console.job().end && console.text("job status").endsWith("No process remains."));
  QVERIFY2(console.text("launch failure").contains(cause), qPrintable(console.text("launch failure")));
  QVERIFY(console.button("Launch")->isEnabled());
}

}  // namespace

class BadDaysTest : public QObject {
  Q_OBJECT

 private Q_SLOTS:
  void program_needs_no_display_to_explain_itself() {
    const ConsoleProgram help({"--help"}, nullptr);
    QCOMPARE(help.finish(), 0);
    QVERIFY(help.output().contains("--launch"));
    const ConsoleProgram mistaken({"--ranks", "many"}, nullptr);
    QCOMPARE(mistaken.finish(), 2);
    QVERIFY(mistaken.output().contains("--ranks"));
    const ConsoleProgram blind({}, nullptr);
    QCOMPARE(blind.finish(), 1);
    QVERIFY(blind.output().contains("no display"));
    const ConsoleProgram misled({}, "xcb");
    QCOMPARE(misled.finish(), 1);
    QVERIFY(misled.output().contains("The display cannot be opened"));
    const ConsoleProgram torn({"--hostfile", "one", "other"}, nullptr);
    QCOMPARE(torn.finish(), 2);
    QVERIFY(torn.output().contains("second hostfile"));
  }

  void signals_end_the_program_and_it_says_what_became_of_the_job() {
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
      const ConsoleProgram console(tiny_launch(), "offscreen");
      EVENTUALLY(console.processes().size() >= kProcessesOfAJob);
      QCOMPARE(::kill(console.id(), signal), 0);
      QCOMPARE(console.finish(), 0);
      const QByteArray said = console.output();
      QVERIFY2(said.contains("Closing, as a signal asks.") && said.contains("No process remains."), said);
      EVENTUALLY(console.processes().empty());
    }
  }

  void ctrl_c_or_a_kill_leaves_nothing_at_any_stage_of_a_launch() {
    for (const int signal : {SIGINT, SIGKILL}) {
      for (size_t started = 2; started <= kProcessesOfAJob; ++started) {
        const ConsoleProgram console(tiny_launch(), "offscreen");
        EVENTUALLY(console.processes().size() >= started);
        const int id = console.id();
        QCOMPARE(signal == SIGINT ? ::killpg(id, signal) : ::kill(id, signal), 0);
        QCOMPARE(console.finish(), signal == SIGINT ? 0 : -1);
        EVENTUALLY(console.processes().empty());
      }
    }
  }

  void a_home_that_takes_no_file_refuses_a_launch_until_it_does() {
    LocalConsole console({.model = fixture("llama"), .ranks = 1, .device = DeviceKind::Cpu});
    const fs::path obstacle = console.home().write("state", "");  // Permissions would not stop root.
    expect_refusal(console, "Set XDG_STATE_HOME to another folder.");
    fs::remove(obstacle);
    console.launch();
  }

  void a_build_without_a_back_end_names_the_command_before_and_at_a_launch() {
    const BareBuild build;
    const Driver console = build.open_console("");
    console.click("Refresh");
    EVENTUALLY(console.rows("Plan and progress of ranks").filter("Fits").size() == 2);
    const QString notes = console.text("plan notes");
    QVERIFY2(notes.contains("and 1 other host, driver:") && notes.count("packaging/add-cuda.sh") == 1,
             qPrintable(notes));
    expect_refusal(console, "Run packaging/add-cuda.sh");
  }

  void a_driver_that_does_not_answer_is_named_by_a_survey_and_a_launch() {
    const BareBuild build;
    build.add_backend();
    const Driver console = build.open_console("env=STAND_IN_INIT_STATUS=18");
    console.press(QKeySequence("Ctrl+1"));
    console.click("Refresh");
    EVENTUALLY(console.rows("Hosts of the hostfile").filter("Failed: driver").size() == 2);
    expect_refusal(console, "NVIDIA's driver does not answer");
  }

  void a_gpu_that_another_process_fills_is_refused_with_that_process() {
    const BareBuild build;
    build.add_backend();
    const Driver console = build.open_console(fmt::format("env=STAND_IN_FREE_MIB=3 env=STAND_IN_USER={}", ::getpid()));
    expect_refusal(console, "may use 3.0 MiB");
    QVERIFY(console.text("plan notes")
                .contains(ui::phrase("has 3.0 MiB of 24.0 GiB free. It is in use by process {}", ::getpid())));
  }
};

}  // namespace lockstep::test

QTEST_MAIN(lockstep::test::BadDaysTest)
#include "bad_days_test.moc"
