#pragma once

#include <string>

#include "engine/job/events.h"

namespace lockstep {

/// What decides an answer's bits beside its request and the options. The split is no part of it.
struct Provenance {
  std::string model_digest;  ///< Of the content of the model's files. Empty if they were not hashed.
  std::string build;         ///< The version and the linker's build id, such as "0.1.0+9f3c01d2a7b4".
  std::string device;        ///< "cpu", or the names of the GPUs.
  std::string dtype;
};

inline constexpr const char* kCpuProvenance = "cpu";

Provenance provenance_of(const JobPlanned& job);

}  // namespace lockstep
