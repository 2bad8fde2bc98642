#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/os/process.h"
#include "engine/os/unique_fd.h"

namespace lockstep {

/// A look into a rank that stands still. It runs as `lockstep-node inspect`, since a hung driver or disk can hold up
/// whoever looks.
class Inspection {
 public:
  struct Findings {
    std::string awaited_file;
    std::vector<std::string> stack;
  };

  /// Throws if the process cannot be started.
  Inspection(int process_id, const std::string& model_folder);

  /// Nothing until it has ended, or has been ended for taking too long. Never waits.
  std::optional<Findings> findings();

 private:
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  UniqueFd output_;
  std::optional<ChildProcess> process_;
  std::string text_;
};

/// The whole of `lockstep-node inspect PROCESS MODEL_FOLDER`. Returns its exit code.
int run_inspection(const std::vector<std::string_view>& arguments);

/// In a rank: lets its agent's other children trace it, where the system would allow that only to the agent itself.
void allow_inspection();

}  // namespace lockstep
