#include "engine/os/process.h"

#include <csignal>

#include <fcntl.h>
#include <gtest/gtest.h>

#include "engine/os/subprocess.h"
#include "tests/support/errors.h"
#include "tests/support/scoped.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

TEST(Process, AMissingProgramIsNamedWithTheCause) {
  EXPECT_THAT([] { const ChildProcess absent({.command = {"/absent/program"}, .descriptors = {-1, -1, -1}}); },
              test::FailsWith(ErrorKind::Environment, "Cannot start /absent/program: No such file"));
}

TEST(Process, InheritsNoStrayDescriptorAndNoIgnoredSignal) {
  const UniqueFd stray(::fcntl(STDERR_FILENO, F_DUPFD, 50));
  EXPECT_EQ(run_program({"ls", "/proc/self/fd"}).out, "0\n1\n2\n3\n");  // The last is the folder that ls reads.

  const auto usual = std::signal(SIGTERM, SIG_IGN);
  ChildProcess child({.command = {"sh", "-c", "kill $$"}, .descriptors = {-1, -1, -1}});
  std::signal(SIGTERM, usual);
  EXPECT_EQ(child.exit(1min).value().signal, SIGTERM);
}

TEST(Process, GetsItsChangesToTheEnvironment) {
  const test::ScopedVariable kept("KEPT", "1");
  const test::ScopedVariable changed("CHANGED", "2");
  const test::ScopedVariable removed("REMOVED", "3");
  Subprocess shell({"sh", "-c", "echo $KEPT $CHANGED ${REMOVED-unset}; exit 7"},
                   {.environment = {{"CHANGED", "two"}, {"REMOVED", std::nullopt}}});
  const CommandOutput& output = shell.finish(deadline_in(1min));
  EXPECT_EQ(output.out, "1 two unset\n");
  EXPECT_EQ(output.ending.value().description, "exited with code 7");
}

}  // namespace
}  // namespace lockstep
