#include "engine/job/launch/placement.h"

#include <algorithm>
#include <limits>

#include <unistd.h>

#include "engine/base/secrets.h"
#include "engine/base/units.h"
#include "engine/cluster/agent/survey/model_survey.h"
#include "engine/cluster/hostfile/forwarded_settings.h"
#include "engine/os/folders.h"

namespace lockstep {
namespace {

constexpr const char* kThisComputer = "localhost";
constexpr int kMaxLocalRanks = 1024;
constexpr int64_t kMaxJobSlots = 4096;  // Each rank is sent the plan of all.

std::vector<DeviceInfo> gpus_in_slots(const Host& host, std::span<const DeviceInfo> gpus) {
  if (!host.slots) return {gpus.begin(), gpus.end()};
  std::vector<DeviceInfo> chosen;
  for (const int slot : *host.slots) {
    if (slot >= std::ssize(gpus)) {
      throw bad_input("{} offers {} GPU{}, so it has no slot {}. Ask for fewer, or check CUDA_VISIBLE_DEVICES there.",
                      host.name, gpus.size(), gpus.size() == 1 ? "" : "s", slot);
    }
    chosen.push_back(gpus[slot]);
  }
  return chosen;
}

std::vector<DeviceInfo> assumed_devices(const JobOptions& options, const Host& host) {
  // The planner lowers each rank's share to the given memory.
  DeviceInfo device{.kind = options.device.value_or(DeviceKind::Cuda),
                    .total_bytes = options.plan.gpu_memory_bytes.value_or(0),
                    .free_bytes = std::numeric_limits<int64_t>::max()};
  if (device.kind == DeviceKind::Cpu) return {device};
  if (options.hostfile && !host.slots) {
    throw bad_input("{} has no slots= in the hostfile, and with --gpu-memory no host is asked for its GPUs.",
                    host.name);
  }
  std::vector<DeviceInfo> devices;
  for (const int count = host.slots ? host.slots->back() + 1 : options.ranks.value_or(1); device.index < count;
       ++device.index) {
    device.uuid = fmt::format("{}:{}", host.name, device.index);
    devices.push_back(device);
  }
  return devices;
}

void check_slots(std::span<const Host> hosts) {
  int64_t slots = 0;
  for (const Host& host : hosts) slots += host.slots ? std::ssize(*host.slots) : 1;
  if (slots > kMaxJobSlots) {
    throw bad_input("The hostfile has {} slots, and a job takes at most {}. Choose some with --num-nodes or --include.",
                    format_count(slots), format_count(kMaxJobSlots));
  }
}

void read_hostfile(const std::filesystem::path& hostfile, JobOptions& options) {
  std::vector<Setting> forwarded = portable_settings(own_environment());
  for (const VariableFile& file : read_deepspeed_env({home_folder(), "."})) {
    std::ranges::copy(file.settings, std::back_inserter(forwarded));
    options.variable_notes.push_back(describe(file));
  }
  options.hosts = apply_filter(load_hostfile(hostfile), options.filter);
  check_slots(options.hosts);
  for (Host& host : options.hosts)
    host.environment.insert(host.environment.begin(), forwarded.begin(), forwarded.end());
}

bool is_avoided(const JobOptions& options, const AvoidedDevice& device) {
  return std::ranges::find(options.avoided, device) != options.avoided.end();
}

void leave_out(std::vector<Placement>& placements, const AvoidedDevice& avoided) {
  if (avoided.uuid != "") {
    std::erase_if(placements, [&](const Placement& placement) { return placement.device.uuid == avoided.uuid; });
  } else if (!placements.empty()) {
    placements.pop_back();
  }
}

}  // namespace

void read_hosts(JobOptions& options) {
  if (options.hostfile && options.ranks) {
    throw bad_input(
        "--ranks is for this computer, so it cannot go with --hostfile. Set slots= there, or use --num-gpus.");
  }
  if (options.ranks && (*options.ranks < 1 || *options.ranks > kMaxLocalRanks)) {
    throw bad_input("--ranks must be from 1 to {}, not {}.", kMaxLocalRanks, *options.ranks);
  }
  if (!options.hosts.empty()) return;
  if (options.hostfile) return read_hostfile(*options.hostfile, options);
  options.hosts = apply_filter({{.name = kThisComputer}}, options.filter);
}

std::vector<Host> job_hosts(const JobOptions& options) {
  JobOptions read = options;
  read_hosts(read);
  std::vector<Host> hosts = std::move(read.hosts);
  std::erase_if(hosts, [&](const Host& host) { return is_avoided(options, whole_host(host)); });
  if (hosts.empty()) throw bad_input("No host is left without those that are left out.");
  std::ranges::rotate(hosts, hosts.begin() + options.rotation.hosts % std::ssize(hosts));
  return hosts;
}

std::string model_on(const Host& host, const JobOptions& options) {
  if (!host.model) return options.model;
  return host.model->starts_with('/') || host.model->starts_with('~') ? *host.model : "~/" + *host.model;
}

void require_model(const JobOptions& options, std::span<const Host> hosts) {
  if (options.model.empty() && !std::ranges::all_of(hosts, [](const Host& host) { return host.model.has_value(); })) {
    throw bad_input("No model is given. Name one with --model: a hub name or a folder.");
  }
}

bool is_this_computer(const Host& host) { return !needs_ssh(host) && host.wrapper.empty(); }

std::vector<Placement> place_on_host(const JobOptions& options, const Host& host, std::span<const DeviceInfo> devices) {
  if (devices.empty()) throw environment_error("{} offers no device.", host.name);
  std::vector<DeviceInfo> slots;
  if (devices.front().kind == DeviceKind::Cuda) {
    slots = gpus_in_slots(host, devices);
  } else {
    const size_t unstated = options.hostfile ? 1 : options.default_cpu_ranks;
    slots.assign(host.slots ? host.slots->size() : unstated, devices.front());
  }
  std::vector<Placement> placements(options.ranks.value_or(slots.size()));
  for (size_t rank = 0; rank < placements.size(); ++rank) placements[rank] = {host.name, slots[rank % slots.size()]};
  for (const AvoidedDevice& avoided : options.avoided) {
    if (avoided.host == host.name && avoided.port == host.port) leave_out(placements, avoided);
  }
  if (!placements.empty()) {
    std::ranges::rotate(placements, placements.begin() + options.rotation.slots % std::ssize(placements));
  }
  return placements;
}

AvoidedDevice whole_host(const Host& host) { return {.host = host.name, .port = host.port}; }

std::vector<AvoidedDevice> devices_on_host(const JobOptions& options, const Host& host,
                                           std::span<const Placement> placements) {
  std::vector<AvoidedDevice> devices;
  AvoidedDevice cpu_rank{host.name, "", 0, host.port};
  for (const Placement& placement : placements) {
    if (placement.device.kind == DeviceKind::Cuda) {
      devices.push_back({host.name, placement.device.uuid, placement.device.index, host.port});
      continue;
    }
    while (is_avoided(options, cpu_rank)) ++cpu_rank.index;
    devices.push_back(cpu_rank);
    ++cpu_rank.index;
  }
  return devices;
}

JobPlan plan_offline(const JobOptions& options) {
  std::vector<Placement> placements;
  const std::vector<Host> hosts = job_hosts(options);
  require_model(options, hosts);
  for (int index = 0; const Host& host : hosts) {
    for (Placement& placement : place_on_host(options, host, assumed_devices(options, host))) {
      placements.emplace_back(std::move(placement)).host_index = index;
    }
    ++index;
  }
  const ModelFound model = find_model({.name = options.model.empty() ? model_on(hosts.front(), options) : options.model,
                                       .weights = options.random_weights ? WeightNeed::None : WeightNeed::IfPresent,
                                       .adapter = options.lora,
                                       .draft_model = options.draft_model});
  require_formats(model);
  JobPlan plan = make_plan(model.description, placements, options.plan);
  if (options.drill) check_drill(*options.drill, plan);
  return plan;
}

}  // namespace lockstep
