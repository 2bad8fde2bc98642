#include "kernels/cpu/monitor.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <numeric>

#include "engine/base/error.h"
#include "kernels/cpu/cpu.h"

namespace lockstep::cpu {
namespace {

namespace fs = std::filesystem;

/// What follows "KEY:" on the first such line of a file in /proc.
std::optional<std::string> field(const std::string& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    const size_t value = line.find_first_not_of(": \t", key.size());
    if (value != std::string::npos) return line.substr(value);
  }
  return std::nullopt;
}

std::optional<int64_t> bytes_field(const std::string& path, std::string_view key) {
  const std::optional<std::string> kibibytes = field(path, key);
  if (!kibibytes) return std::nullopt;
  return std::strtoll(kibibytes->c_str(), nullptr, 10) * 1024;
}

/// The names of one version of control groups.
struct GroupFiles {
  const char* controller;  ///< As it stands in /proc/self/cgroup.
  const char* mount;
  const char* limit;
  const char* usage;
  std::array<const char*, 2> reclaimable;
};

constexpr std::array<GroupFiles, 2> kGroupVersions{
    {{"::", "sys/fs/cgroup", "memory.max", "memory.current", {"inactive_file", "active_file"}},
     {":memory:",
      "sys/fs/cgroup/memory",
      "memory.limit_in_bytes",
      "memory.usage_in_bytes",
      {"total_inactive_file", "total_active_file"}}}};

void apply_limit(DeviceUsage& memory, const fs::path& group, const GroupFiles& files) {
  int64_t limit = 0;
  int64_t used = 0;
  if (!(std::ifstream(group / files.limit) >> limit) || !(std::ifstream(group / files.usage) >> used)) return;
  for (const char* key : files.reclaimable) {
    used -= std::strtoll(field(group / "memory.stat", key).value_or("").c_str(), nullptr, 10);
  }
  const int64_t free = std::min(memory.total_bytes - memory.used_bytes, limit - std::clamp<int64_t>(used, 0, limit));
  memory.total_bytes = std::min(memory.total_bytes, limit);
  memory.used_bytes = memory.total_bytes - free;
}

/// The share of all cores that was busy lately.
class BusyMeter {
 public:
  std::optional<int> percent() {
    const auto now = std::chrono::steady_clock::now();
    if (now < next_reading_) return percent_;
    next_reading_ = now + std::chrono::milliseconds(200);
    std::ifstream file("/proc/stat");
    std::string label;
    std::array<int64_t, 8> ticks{};  // user, nice, system, idle, waiting for input, …
    file >> label;
    for (int64_t& count : ticks) file >> count;
    const int64_t all = std::reduce(ticks.begin(), ticks.end());
    const int64_t busy = all - ticks[3] - ticks[4];
    if (all_ > 0 && all > all_) percent_ = std::clamp(static_cast<int>(100 * (busy - busy_) / (all - all_)), 0, 100);
    all_ = all;
    busy_ = busy;
    return percent_;
  }

 private:
  std::chrono::steady_clock::time_point next_reading_;
  int64_t all_ = 0;
  int64_t busy_ = 0;
  std::optional<int> percent_;
};

class HostMonitor final : public DeviceMonitor {
 public:
  std::vector<DeviceInfo> devices() override {
    const std::optional<DeviceUsage> host = read_host_memory();
    if (!host) throw environment_error("Cannot read this host's memory from /proc/meminfo.");
    return {{.kind = DeviceKind::Cpu,
             .name = field("/proc/cpuinfo", "model name").value_or("CPU"),
             .total_bytes = host->total_bytes,
             .free_bytes = host->total_bytes - host->used_bytes}};
  }

  std::optional<DeviceUsage> usage(const DeviceInfo& /*device*/, int process_id) override {
    std::optional<DeviceUsage> usage = read_host_memory();
    if (!usage) return std::nullopt;
    usage->process_bytes = bytes_field(fmt::format("/proc/{}/status", process_id), "VmRSS");
    usage->busy_percent = busy_.percent();
    return usage;
  }

 private:
  BusyMeter busy_;
};

}  // namespace

std::optional<DeviceUsage> read_host_memory(const fs::path& root) {
  const std::optional<int64_t> total = bytes_field(root / "proc/meminfo", "MemTotal");
  const std::optional<int64_t> available = bytes_field(root / "proc/meminfo", "MemAvailable");
  if (!total || !available) return std::nullopt;
  DeviceUsage memory{.total_bytes = *total, .used_bytes = *total - *available};
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    for (const GroupFiles& files : kGroupVersions) {
      const size_t at = line.find(files.controller);
      if (at == std::string::npos) continue;
      // Every group above this one limits it too. In a container, only the topmost may be there to see.
      fs::path group = root / files.mount;
      apply_limit(memory, group, files);
      for (const fs::path& step : fs::path(line.substr(line.find('/', at) + 1)))
        apply_limit(memory, group /= step, files);
    }
  }
  return memory;
}

std::unique_ptr<DeviceMonitor> make_monitor() { return std::make_unique<HostMonitor>(); }

}  // namespace lockstep::cpu
