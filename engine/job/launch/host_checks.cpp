#include "engine/job/launch/host_checks.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "engine/api/cuda_backends.h"
#include "engine/base/units.h"

namespace lockstep {
namespace {

constexpr int kOldestCuda = 12000;
constexpr int kOldestCapability = 80;
constexpr int64_t kLeastSharedMemoryBytes = int64_t{512} << 20;
constexpr int64_t kLeastDiskBytes = int64_t{1} << 30;

GpuCard card_of(const GpuDriver& driver, const DeviceInfo& device) {
  const auto card = std::ranges::find(driver.cards, device.uuid, &GpuCard::uuid);
  return card != driver.cards.end() ? *card : GpuCard{};
}

std::vector<GpuCard> visible_faulty_cards(const HostFacts& facts) {
  std::vector<GpuCard> cards = facts.driver.value_or(GpuDriver{}).cards;
  std::erase_if(cards, [](const GpuCard& card) { return card.fault.empty() || !card.slot; });
  return cards;
}

std::string advise_on_driver(const HostFacts& facts, int driver, int needed) {
  const char* first_driver = needed == 12000 ? " (525 or later)" : needed == 13000 ? " (580 or later)" : "";
  const std::string advice = fmt::format("Install a driver for CUDA {}{}", format_cuda_version(needed), first_driver);
  if (facts.backend_is_forced) return fmt::format("{}, or leave {} out.", advice, kCudaBackendVariable);
  if (driver < kOldestCuda || cuda_major(driver) == cuda_major(needed)) return advice + ".";
  return fmt::format(
      "{0}, or add a back end for CUDA {1}: run 'packaging/add-cuda.sh {1}' in Lockstep's source folder.", advice,
      cuda_major(driver));
}

HostCheck check_gpu(const std::string& host, const DeviceInfo& device, const GpuCard& card) {
  HostCheck check{host, "gpu", CheckOutcome::Passed,
                  fmt::format("{} ({}, {}) has {} of {} free.", label(device), device.name, device.uuid,
                              format_bytes(device.free_bytes), format_bytes(device.total_bytes))};
  if (card.capability > 0 && card.capability < kOldestCapability) {
    check.outcome = CheckOutcome::Failed;
    check.detail = fmt::format("{} ({}, {}) has compute capability {}.{}, and Lockstep needs 8.0 (Ampere) or later.",
                               label(device), device.name, device.uuid, card.capability / 10, card.capability % 10);
    check.remedy = "Leave it out with --exclude or CUDA_VISIBLE_DEVICES, or use --device cpu.";
  } else if (!card.users.empty()) {
    std::vector<std::string> users;
    for (const GpuUser& user : card.users) {
      users.push_back(fmt::format("process {} ({}{})", user.process_id, user.name.empty() ? "" : user.name + ", ",
                                  format_bytes(user.bytes)));
    }
    check.outcome = CheckOutcome::Warning;
    check.detail += fmt::format(" It is in use by {}.", fmt::join(users, " and "));
    check.remedy = "A shared GPU slows every rank. Wait for it, or leave it out with --exclude.";
  }
  return check;
}

}  // namespace

HostCheck failed_check(const std::string& host, const std::string& name, const Failure& failure,
                       const std::string& remedy) {
  const std::string& message = failure.message;
  const size_t stop = message.find(". ");
  // What a host has printed may follow the first sentence, and is no remedy.
  if (stop == std::string::npos || failure.code == ErrorCode::StartFailed) {
    return {host, name, CheckOutcome::Failed, message, remedy};
  }
  return {host, name, CheckOutcome::Failed, message.substr(0, stop + 1), message.substr(stop + 2)};
}

std::string format_speed(double bytes_per_second) {
  constexpr double kFastest = 1e18;
  return format_bytes(static_cast<int64_t>(bytes_per_second > 0 ? std::min(bytes_per_second, kFastest) : 0)) + "/s";
}

void require_rank_of(const JobPlan& plan, const RankStatus& status) {
  if (status.rank < 0 || status.rank >= std::ssize(plan.ranks)) {
    throw environment_error("An agent reports on rank {}, and the job has {}.", status.rank, plan.ranks.size());
  }
}

HostCheck check_login(const Host& host) {
  std::string detail = needs_ssh(host) ? "Logged in." : "It needs no login.";
  if (!host.wrapper.empty()) detail += fmt::format(" Its wrapper {} carries a shell.", host.wrapper.front());
  return {host.name, "ssh", CheckOutcome::Passed, detail};
}

HostCheck check_bundle(const std::string& host, const Inventory& inventory, const HostFacts& facts) {
  const std::span system = std::span(inventory.software).first(std::min<size_t>(2, inventory.software.size()));
  return {host, "bundle", CheckOutcome::Passed,
          fmt::format("Lockstep {} runs from {}, on {}.", inventory.version, facts.program, fmt::join(system, ", "))};
}

Host without_faulty_cards(Host host, const HostFacts& facts) {
  const std::vector<GpuCard> faulty = visible_faulty_cards(facts);
  if (!host.slots || faulty.empty()) return host;
  std::vector<int> slots;
  std::vector<std::string> faults;
  for (const int slot : *host.slots) {
    if (const auto card = std::ranges::find(faulty, slot, &GpuCard::slot); card != faulty.end()) {
      faults.push_back(fmt::format("GPU {} {}", card->index, card->fault));
    } else {
      const auto before = std::ranges::count_if(faulty, [&](const GpuCard& other) { return other.slot < slot; });
      slots.push_back(slot - static_cast<int>(before));
    }
  }
  if (slots.empty()) {
    throw environment_error("{} has no usable GPU in its slots: {}. Choose others with --include.", host.name,
                            fmt::join(faults, ", and "));
  }
  host.slots = std::move(slots);
  return host;
}

int newest_capability(const HostFacts& facts, std::span<const Placement> placements) {
  const GpuDriver driver = facts.driver.value_or(GpuDriver{});
  int newest = 0;
  for (const Placement& placement : placements) newest = std::max(newest, card_of(driver, placement.device).capability);
  return newest;
}

std::vector<int> usable_backends(const HostFacts& facts, std::span<const Placement> placements) {
  if (!facts.driver || placements.empty()) return {};
  return backends_that_run(facts.cuda_backends, facts.driver->cuda_version, newest_capability(facts, placements));
}

HostCheck check_driver(const std::string& host, const HostFacts& facts, std::span<const Placement> placements) {
  const GpuDriver driver = facts.driver.value_or(GpuDriver{});
  const std::string found =
      fmt::format("NVIDIA's driver {} runs CUDA {}", driver.version, format_cuda_version(driver.cuda_version));
  if (!usable_backends(facts, placements).empty()) return {host, "driver", CheckOutcome::Passed, found + "."};
  if (facts.cuda_backends.empty()) {
    return {host, "driver", CheckOutcome::Failed, found + ", but this build of Lockstep has no CUDA back end.",
            kAddCudaAdvice};
  }
  const int needed = oldest_driver_for(facts.cuda_backends.back(), newest_capability(facts, placements));
  return {host, "driver", CheckOutcome::Failed,
          fmt::format("{}, and {} needs CUDA {}.", found,
                      facts.backend_is_forced ? "the back end that was asked for" : "this build",
                      format_cuda_version(needed)),
          advise_on_driver(facts, driver.cuda_version, needed)};
}

std::vector<HostCheck> check_devices(const std::string& host, const Inventory& inventory, const HostFacts& facts,
                                     std::span<const Placement> placements) {
  if (const DeviceInfo& cpu = placements.front().device; cpu.kind == DeviceKind::Cpu) {
    return {
        {host, "cpu", CheckOutcome::Passed,
         fmt::format("Ranks run on the CPU: {}, {} core{}, {} of {} free.", cpu.name, inventory.cores,
                     inventory.cores == 1 ? "" : "s", format_bytes(cpu.free_bytes), format_bytes(cpu.total_bytes))}};
  }
  const GpuDriver driver = facts.driver.value_or(GpuDriver{});
  std::vector<HostCheck> checks{check_driver(host, facts, placements)};
  std::set<int> seen;
  for (const Placement& placement : placements) {
    const DeviceInfo& device = placement.device;
    if (seen.insert(device.index).second) checks.push_back(check_gpu(host, device, card_of(driver, device)));
  }
  for (const GpuCard& card : visible_faulty_cards(facts)) {
    checks.push_back({host, "gpu", CheckOutcome::Warning,
                      fmt::format("GPU {} {}, so it is left out.", card.index, card.fault),
                      "Check it with nvidia-smi, or hide it with CUDA_VISIBLE_DEVICES."});
  }
  return checks;
}

HostCheck check_shared_memory(const std::string& host, const HostFacts& facts) {
  const int64_t bytes = facts.shared_memory_bytes.value_or(kLeastSharedMemoryBytes);
  const std::string room = fmt::format("/dev/shm has {} free", format_bytes(bytes));
  if (bytes >= kLeastSharedMemoryBytes) {
    return {host, "shared-memory", CheckOutcome::Passed, facts.shared_memory_bytes ? room + "." : "It has no limit."};
  }
  return {
      host, "shared-memory", CheckOutcome::Warning,
      fmt::format("{}, and NCCL can need {} between the GPUs of a host.", room, format_bytes(kLeastSharedMemoryBytes)),
      "Start the container with --shm-size=1g or --ipc=host, or run 'mount -o remount,size=1g /dev/shm'."};
}

HostCheck check_disk(const std::string& host, const HostFacts& facts) {
  const std::optional<int64_t>& bytes = facts.model_cache_free_bytes;
  HostCheck check{host, "disk", CheckOutcome::Passed,
                  fmt::format("Models are downloaded to {}, which has {} free.", facts.model_cache,
                              bytes ? format_bytes(*bytes) : "an unknown amount")};
  if (bytes == 0)
    check.detail = fmt::format("Models are downloaded to {}, which is full or read-only.", facts.model_cache);
  if (bytes && *bytes < kLeastDiskBytes) {
    check.outcome = CheckOutcome::Warning;
    check.remedy = "Make room, or choose a larger disk with env=HF_HOME=… in the hostfile.";
  }
  return check;
}

}  // namespace lockstep
