#pragma once

#include <sstream>
#include <string>

#include "engine/os/files.h"
#include "engine/os/shared_library.h"

/// Declares a member that points at the library's function of the same name. The class has a `library` before it.
#define LOCKSTEP_IMPORT(name) decltype(&::name) name = library.function<decltype(::name)>(#name)

namespace lockstep::cuda {

/// Loads one of NVIDIA's libraries: the one on a line of LOCKSTEP_GPU_LIBRARIES, which a launch sets, or else from the
/// loader's path or a toolkit. They are too large to travel with the node, and a job that needs neither should run
/// without them.
inline SharedLibrary load_vendor_library(const std::string& file, const std::string& purpose) {
  std::istringstream chosen(environment_variable("LOCKSTEP_GPU_LIBRARIES").value_or(""));
  for (std::string path; std::getline(chosen, path);) {
    if (path.ends_with("/" + file)) return {{path}, purpose};
  }
  const std::string toolkit = environment_variable("CUDA_HOME").value_or("/usr/local/cuda");
  return {{file, toolkit + "/lib64/" + file, toolkit + "/lib/" + file}, purpose};
}

}  // namespace lockstep::cuda
