#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

struct GpuUser {
  int process_id = 0;
  std::string name;  ///< Empty if a container hides it.
  int64_t bytes = 0;
};

struct GpuCard {
  std::string uuid;
  int capability = 0;  ///< 86 for compute capability 8.6; 0 if unknown.
  std::vector<GpuUser> users;
};

/// What NVIDIA's driver says of itself and of its cards.
struct GpuDriver {
  std::string version;   ///< "580.65.06"
  int cuda_version = 0;  ///< The newest that it runs: 12040 for CUDA 12.4.
  std::vector<GpuCard> cards;
};

}  // namespace lockstep
