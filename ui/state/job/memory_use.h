#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace lockstep {
struct MemoryPlan;
}

namespace lockstep::ui {

struct JobState;
struct RankState;

/// In the order in which they are stacked.
enum MemoryPart : uint8_t { Weights, KvUsed, KvReserved, Workspace, Overhead, OtherProcesses };
inline constexpr int kMemoryParts = 6;

inline constexpr std::array<const char*, kMemoryParts> kMemoryPartNames{"Weights",   "KV used",  "KV reserved",
                                                                        "Workspace", "Overhead", "Other processes"};

/// Bytes, by MemoryPart.
using MemoryUse = std::array<int64_t, kMemoryParts>;

MemoryUse planned_use(const MemoryPlan& plan);

/// What the rank's device holds now; nothing if that is unknown. A GPU's parts add up to what its driver reports. A
/// CPU rank's are its plan, which it fills only as it touches the pages.
std::optional<MemoryUse> present_use(const JobState& job, const RankState& rank);

}  // namespace lockstep::ui
