#include "engine/cluster/agent/survey/rdma_survey.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include <sys/resource.h>

namespace lockstep {

void survey_rdma(HostFacts& facts) {
  namespace fs = std::filesystem;
  constexpr int kActive = 4;  // A state reads "4: ACTIVE".
  std::error_code absent;
  for (const fs::path& adapter : fs::directory_iterator("/sys/class/infiniband", absent)) {
    for (const fs::path& port : fs::directory_iterator(adapter / "ports", absent)) {
      int state = 0;
      std::ifstream(port / "state") >> state;
      if (state == kActive)
        facts.rdma_ports.push_back(fmt::format("{}:{}", adapter.filename().string(), port.filename().string()));
    }
  }
  std::ranges::sort(facts.rdma_ports);

  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_max != RLIM_INFINITY) facts.locked_memory_bytes = static_cast<int64_t>(limit.rlim_max);
}

}  // namespace lockstep
