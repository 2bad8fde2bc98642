#include <csignal>

#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include "app/cli/commands.h"
#include "app/cli/job_session.h"
#include "app/cli/terminal/interrupts.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/terminal.h"

namespace lockstep::cli {
namespace {

void prepare_streams() {
  // A reader that leaves and a file that may not grow are errors like any other, and the job is stopped properly.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // The number of a closed stream would go to the next socket or file, and results with it. Writing still fails.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
}

int run(int argc, const char* const* argv) {
  try {
    Commands commands;
    if (const std::optional<int> exit_code = commands.line().parse(argc, argv)) return *exit_code;
    commands.chosen().run();
    return 0;
  } catch (const JobFault& fault) {
    if (fault.wants_json) terminal().print_last_line(verdict_json(fault.verdict, fault.incident));
    return static_cast<int>(ErrorKind::Fault);
  } catch (const Interrupted& interruption) {
    terminal().note(kInterruptedNote);
    return interruption.exit_code;
  } catch (const std::exception& error) {
    terminal().note(std::string("lockstep: ") + error.what());
    return static_cast<int>(to_failure(error).kind);
  }
}

}  // namespace
}  // namespace lockstep::cli

int main(int argc, char** argv) {
  // Once glibc has freed one large block, it keeps such blocks in the arena of each thread that frees them. Every login
  // has a thread and reads the bundle, so a job's restarts would add up to hundreds of megabytes. A fixed threshold
  // gives them back.
  ::mallopt(M_MMAP_THRESHOLD, 1 << 20);
  lockstep::cli::prepare_streams();
  lockstep::cli::catch_interrupts();
  return lockstep::cli::run(argc, argv);
}
