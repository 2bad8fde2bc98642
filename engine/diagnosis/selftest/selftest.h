#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "engine/inference/backend/backend.h"

namespace lockstep::selftest {

struct Check {
  DType type = DType::Float32;
  std::string name;
  std::optional<std::string> failure;  ///< What was wrong, in one or more lines.
};

/// Opens the device under test. It is called several times, and each back end ends before the next is made.
using BackendMaker = std::function<std::unique_ptr<Backend>(const WorkLimits&, Recorder&)>;

/// Checks a device's kernels on made-up numbers, against the slow reference and for the same bits in any slice and
/// batch. Reports each check as it ends. A device that cannot be opened or that breaks down throws.
void check_kernels(const BackendMaker& make_backend, DeviceKind device, DType type,
                   const std::function<void(const Check&)>& report);

}  // namespace lockstep::selftest
