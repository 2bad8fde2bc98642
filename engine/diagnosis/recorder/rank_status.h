#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/api/device.h"
#include "engine/base/error.h"
#include "engine/diagnosis/recorder/recorder.h"

namespace lockstep {

enum class ProcessState : uint8_t {
  Alive,
  Stopped,  ///< By a signal or a debugger.
  Exited,
};

struct ProcessExit {
  std::optional<int> code;
  std::optional<int> signal;
  std::optional<Failure> failure;     ///< What the rank said before it gave up, if it did.
  std::vector<std::string> log_tail;  ///< Its last lines.
};

/// An agent ends its ranks without having been told to. It comes before their ends are reported.
struct AgentQuit {
  std::optional<int> signal;   ///< That the agent got. Without one, the controller has been silent for too long.
  double silence_seconds = 0;  ///< The controller's.
};

/// What an agent sees of one rank. Durations are by the agent's clock, since hosts' clocks differ.
struct RankStatus {
  int rank = 0;
  int process_id = 0;
  ProcessState process = ProcessState::Alive;
  std::optional<ProcessExit> exit;
  RecorderSnapshot recorder;
  double heartbeat_age_seconds = 0;  ///< Since the heartbeat last rose.
  double unmoved_seconds = 0;        ///< Since its phase, loaded bytes or marks last changed.
  double unmoved_cpu_seconds = 0;    ///< The processor time that it has used in that while.
  std::optional<DeviceUsage> memory;
  double asleep_seconds = 0;  ///< The last part of that while, in which it neither worked nor waited for a processor.
  std::string nccl_error;     ///< The last in its log.

  /// These are there only while it stands still.
  std::vector<std::string> log_tail;
  std::vector<std::string> stack;  ///< Of its main thread, innermost first.
  std::string awaited_file;        ///< That one of its threads is opening or reading.
};

}  // namespace lockstep
