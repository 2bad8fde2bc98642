#include <QApplication>
#include <csignal>
#include <memory>
#include <optional>
#include <utility>

#include "app/console/desktop.h"
#include "app/options/console_arguments.h"
#include "app/options/output.h"
#include "ui/state/session.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"
#include "ui/window/main_window.h"

namespace lockstep {
namespace {

void tell(const QString& text) { write_notice("lockstep-console: " + text.toStdString() + "\n"); }

/// The window is about to go, so the terminal is told what becomes of its job.
void report_outcome(const ui::Job& job) {
  tell("Closing, as a signal asks.");
  QObject::connect(&job, &ui::Job::left, &job, [](const QString& id) { tell("Job " + id + " runs on."); });
  QObject::connect(&job, &ui::Job::received, &job, [&job](const Event& event) {
    if (std::holds_alternative<JobEnded>(event)) tell(ui::job_status(job.state()).detail);
  });
}

int run_console(char* program_name, const ConsoleArguments& arguments) {
  const std::unique_ptr<QApplication> application = join_desktop(program_name);
  ui::Services services = ui::engine_services(default_node_program());
  services.notify_desktop = notify_desktop;
  ui::Start start{arguments.job, arguments.launch};
  if (arguments.prompt) start.prompt = ui::to_qt(*arguments.prompt);
  if (arguments.incident) start.incident = ui::to_qt(*arguments.incident);
  std::optional<ui::MainWindow> window;
  // Before the window can start anything.
  on_termination(*application, [&window, told = false]() mutable {
    if (!std::exchange(told, true)) report_outcome(window->session().job);
    window->shut_down();
  });
  window.emplace(std::move(services), start).show();
  return QApplication::exec();
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  // A closed terminal and a limit on file sizes then fail a write, and do not end the window with all that is in it.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  try {
    lockstep::ConsoleArguments arguments;
    arguments.job.default_cpu_ranks = 2;
    if (const auto exit_code = lockstep::console_command_line(arguments).parse(argc, argv)) return *exit_code;
    return lockstep::run_console(argv[0], arguments);
  } catch (const std::exception& error) {
    lockstep::tell(error.what());
    return static_cast<int>(lockstep::to_failure(error).kind);
  }
}
