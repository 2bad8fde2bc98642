#include <QApplication>

#include "app/console/desktop.h"
#include "app/options/console_arguments.h"
#include "ui/models/text.h"
#include "ui/window/main_window.h"

namespace lockstep {
namespace {

int run_console(char* program_name, const ConsoleArguments& arguments) {
  require_display();
  int qt_argument_count = 1;  // Every argument is ours, even a prompt that looks like one of Qt's options.
  const QApplication application(qt_argument_count, &program_name);

  ui::Services services = ui::engine_services(default_node_program());
  services.notify_desktop = notify_desktop;
  ui::Start start{arguments.job, arguments.launch};
  if (arguments.prompt) start.prompt = ui::to_qt(*arguments.prompt);
  ui::MainWindow window(std::move(services), start);
  on_termination(window, [&window] { window.shut_down(); });
  window.show();
  return QApplication::exec();
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  try {
    lockstep::ConsoleArguments arguments;
    arguments.job.default_cpu_ranks = 2;
    if (const auto exit_code = lockstep::parse_console_arguments(argc, argv, arguments)) return *exit_code;
    return lockstep::run_console(argv[0], arguments);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lockstep-console: %s\n", error.what());
    return static_cast<int>(lockstep::to_failure(error).kind);
  }
}
