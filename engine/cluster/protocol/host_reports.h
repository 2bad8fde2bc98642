#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/api/device.h"
#include "engine/base/error.h"

/// What is found out about a host, as the controller passes it on to the user.
namespace lockstep {

struct Inventory {
  std::string version;  ///< Lockstep's.
  std::string machine;  ///< The same for hosts that share a kernel, and so their cores.
  std::string network;  ///< The same for hosts that share a loopback interface.
  int cores = 1;
  std::vector<std::string> addresses;  ///< Numeric; of the interfaces that are up, without loopback.
  std::vector<DeviceInfo> devices;     ///< All of one kind, in slot order; never empty.
  std::vector<std::string> software;   ///< System, driver and libraries with their versions, a line each.
};

/// A host's agent has answered.
struct HostSurveyed {
  std::string host;
  Inventory inventory;
};

struct LogLine {
  std::string host;
  std::optional<int> rank;
  std::string text;
};

enum class CheckOutcome : uint8_t { Passed, Warning, Failed };

/// One check of `lockstep doctor`, or one of the quick ones before a launch.
struct HostCheck {
  std::string host;
  std::string name;  ///< "ssh", "bundle", "driver", …
  CheckOutcome outcome = CheckOutcome::Passed;
  std::string detail;  ///< What was tried, and what came of it.
  std::string remedy;  ///< Empty if it passed.
};

struct FolderEntry {
  std::string name;
  std::string path;  ///< What --model takes: a full path, or the hub's name of a cached model.
  bool is_model = false;
};

/// The folders within a folder of a host.
struct FolderListed {
  std::string host;
  std::string path;
  std::vector<FolderEntry> entries;
  std::vector<FolderEntry> cached_models;  ///< In the host's hub cache.
  std::optional<Failure> failure;
};

}  // namespace lockstep
