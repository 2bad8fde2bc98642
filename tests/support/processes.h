#pragma once

#include <functional>
#include <string>
#include <vector>

namespace lockstep::test {

/// Polls until the condition holds. False after a limit that only a broken program reaches.
bool eventually(const std::function<bool()>& condition);

/// A variable that this process's descendants inherit from now on. It tells the processes of one test from all others
/// on the machine, whoever their parent has become.
class ProcessTag {
 public:
  static constexpr const char* kVariable = "LOCKSTEP_TEST_TAG";

  ProcessTag();

  /// Kills those that are left, so that a failed test leaves nothing behind.
  ~ProcessTag();
  ProcessTag(const ProcessTag&) = delete;
  ProcessTag& operator=(const ProcessTag&) = delete;

  const std::string& value() const { return value_; }

  /// The live processes with `text` in their command line.
  std::vector<int> processes(const std::string& text) const;
  /// The live `lockstep-node` processes whose arguments start with `role`, such as "agent" or "rank 1".
  std::vector<int> nodes(const std::string& role = "") const { return processes("/lockstep-node " + role); }

  /// Waits for there to be exactly one, and throws if there never is.
  int node(const std::string& role) const;

  bool all_end() const {
    return eventually([this] { return nodes().empty(); });
  }

 private:
  std::string value_;
};

}  // namespace lockstep::test
