#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

struct GpuUser {
  int process_id = 0;
  std::string name;  ///< Empty if a container hides it.
  int64_t bytes = 0;
};

struct GpuCard {
  std::string uuid;    ///< Empty if it does not answer.
  int capability = 0;  ///< 86 for compute capability 8.6; 0 if unknown.
  std::vector<GpuUser> users;
  int index = 0;            ///< As nvidia-smi shows it.
  std::optional<int> slot;  ///< Its place among the visible cards, faulty ones included.
  std::string fault;        ///< Why it cannot be used, or empty. Completes "GPU 1 …".
};

/// What NVIDIA's driver says of itself and of its cards.
struct GpuDriver {
  std::string version;   ///< "580.65.06"
  int cuda_version = 0;  ///< The newest that it runs: 12040 for CUDA 12.4.
  std::vector<GpuCard> cards;
};

}  // namespace lockstep
