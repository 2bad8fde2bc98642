#include <cstdlib>
#include <fstream>

#include "engine/base/error.h"
#include "kernels/cpu/cpu.h"

namespace lockstep::cpu {
namespace {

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

std::optional<DeviceUsage> host_usage() {
  const std::optional<int64_t> total = bytes_field("/proc/meminfo", "MemTotal");
  const std::optional<int64_t> available = bytes_field("/proc/meminfo", "MemAvailable");
  if (!total || !available) return std::nullopt;
  return DeviceUsage{.total_bytes = *total, .used_bytes = *total - *available};
}

class HostMonitor final : public DeviceMonitor {
 public:
  std::vector<DeviceInfo> devices() override {
    const std::optional<DeviceUsage> host = host_usage();
    if (!host) throw environment_error("Cannot read this host's memory from /proc/meminfo.");
    return {{.kind = DeviceKind::Cpu,
             .name = field("/proc/cpuinfo", "model name").value_or("CPU"),
             .total_bytes = host->total_bytes,
             .free_bytes = host->total_bytes - host->used_bytes}};
  }

  std::optional<DeviceUsage> usage(const DeviceInfo& /*device*/, int process_id) override {
    std::optional<DeviceUsage> usage = host_usage();
    if (usage) usage->process_bytes = bytes_field(fmt::format("/proc/{}/status", process_id), "VmRSS");
    return usage;
  }
};

}  // namespace

std::unique_ptr<DeviceMonitor> make_monitor() { return std::make_unique<HostMonitor>(); }

}  // namespace lockstep::cpu
