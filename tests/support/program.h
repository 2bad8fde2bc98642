#pragma once

#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/os/process.h"
#include "tests/support/files.h"
#include "tests/support/processes.h"

namespace lockstep::test {

using Arguments = std::vector<std::string>;

/// Splits at spaces.
Arguments words(const std::string& text);
Arguments operator+(Arguments first, const Arguments& second);

/// A command for a model of tests/fixtures on the CPU, followed by the words of `options`.
Arguments on_fixture(const std::string& command, const std::string& model, const std::string& options = "");

struct Outcome {
  int code = 0;  ///< Negative for a signal.
  std::string out;
  std::string errors;

  /// Standard output, which must hold only JSON, one object a line.
  std::vector<Json> lines() const;
};

/// `lockstep`, running.
class Program {
 public:
  /// Standard output goes to `output` instead, if that is given.
  explicit Program(const Arguments& arguments, const std::string& input = "", int output = -1);

  int id() const { return process_->id(); }
  std::string out() const;
  std::string errors() const;
  Outcome wait();

 private:
  TempFolder folder_;
  std::unique_ptr<ChildProcess> process_;
};

/// Fails a test that leaves a process behind.
class CliTest : public testing::Test {
 protected:
  Outcome run(const Arguments& arguments, const std::string& input = "") const;

  /// Adds --json, and expects success.
  std::vector<Json> run_json(const Arguments& arguments, const std::string& input = "") const;

  void expect_refusal(const Arguments& arguments, int code, const std::string& cause) const;

  const ProcessTag& tag() const { return tag_; }
  const TempFolder& folder() const { return folder_; }

 private:
  ProcessTag tag_;
  TempFolder folder_;
};

}  // namespace lockstep::test
