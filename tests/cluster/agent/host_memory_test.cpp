#include <gtest/gtest.h>

#include "kernels/cpu/monitor.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

TEST(HostMemory, CountsTheLimitsOfContainersAndBatchJobs) {
  const test::TempFolder root;
  const auto total_and_free = [&] {
    const DeviceUsage memory = cpu::read_host_memory(root.path()).value();
    return std::pair<int64_t, int64_t>(memory.total_bytes, memory.total_bytes - memory.used_bytes);
  };
  root.write("proc/meminfo", "MemTotal: 100 kB\nMemAvailable: 50 kB\n");
  root.write("proc/self/cgroup", "0::/slurm/job\n");
  root.write("sys/fs/cgroup/slurm/job/memory.max", "max\n");
  root.write("sys/fs/cgroup/slurm/job/memory.current", "10\n");
  EXPECT_EQ(total_and_free(), (std::pair<int64_t, int64_t>(102400, 51200)));

  root.write("sys/fs/cgroup/slurm/memory.max", "9000\n");
  root.write("sys/fs/cgroup/slurm/memory.current", "8000\n");
  root.write("sys/fs/cgroup/slurm/memory.stat", "anon 5000\ninactive_file 2000\nactive_file 1000\n");
  EXPECT_EQ(total_and_free(), (std::pair<int64_t, int64_t>(9000, 4000))) << "Cached files give way.";

  root.write("proc/self/cgroup", "5:cpu:/docker/a\n4:memory:/docker/a\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n");
  EXPECT_EQ(total_and_free(), (std::pair<int64_t, int64_t>(7000, 6000)));
}

}  // namespace
}  // namespace lockstep
