#include "tests/support/program.h"

#include <iterator>
#include <sstream>

#include <fcntl.h>

#include "engine/base/error.h"
#include "engine/os/files.h"
#include "engine/os/unique_fd.h"

namespace lockstep::test {

Arguments words(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

Arguments operator+(Arguments first, const Arguments& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Arguments on_fixture(const std::string& command, const std::string& model, const std::string& options) {
  return Arguments{command, "--model", fixture(model), "--device", "cpu"} + words(options);
}

std::vector<Json> Outcome::lines() const {
  std::vector<Json> objects;
  std::istringstream stream(out);
  for (std::string line; std::getline(stream, line);) objects.push_back(parse_json(line, "Standard output"));
  return objects;
}

Program::Program(const Arguments& arguments, const std::string& input, int output) {
  const UniqueFd in(::open(folder_.write("in", input).c_str(), O_RDONLY | O_CLOEXEC));
  const UniqueFd results(::open(folder_.write("out", "").c_str(), O_WRONLY | O_CLOEXEC));
  const UniqueFd complaints(::open(folder_.write("errors", "").c_str(), O_WRONLY | O_CLOEXEC));
  process_ = std::make_unique<ChildProcess>(
      ChildProcess::Setup{.command = Arguments{program("lockstep")} + arguments,
                          .descriptors = {in.get(), output >= 0 ? output : results.get(), complaints.get()},
                          .dies_with_parent = true});
}

std::string Program::out() const { return read_file(folder_.path() / "out"); }

std::string Program::errors() const { return read_file(folder_.path() / "errors"); }

Outcome Program::wait() {
  const std::optional<ExitStatus> exit = process_->exit(std::chrono::minutes(10));
  if (!exit) throw environment_error("lockstep has not ended. It said: {}", errors());
  return {exit->code.value_or(-exit->signal.value_or(0)), out(), errors()};
}

Outcome CliTest::run(const Arguments& arguments, const std::string& input) const {
  Outcome outcome = Program(arguments, input).wait();
  EXPECT_TRUE(tag_.all_end()) << testing::PrintToString(arguments);
  return outcome;
}

std::vector<Json> CliTest::run_json(const Arguments& arguments, const std::string& input) const {
  const Outcome outcome = run(arguments + Arguments{"--json"}, input);
  EXPECT_EQ(outcome.code, 0) << testing::PrintToString(arguments) << "\n" << outcome.errors;
  return outcome.lines();
}

void CliTest::expect_refusal(const Arguments& arguments, int code, const std::string& cause) const {
  SCOPED_TRACE(testing::PrintToString(arguments));
  const Outcome outcome = run(arguments);
  EXPECT_EQ(outcome.code, code);
  EXPECT_THAT(outcome.errors, testing::HasSubstr(cause));
  EXPECT_EQ(outcome.out, "");
}

}  // namespace lockstep::test
