// Plays NVML on a host with six cards. Variables that start with STAND_IN_ change its answers. It lacks many functions,
// as old drivers do.

#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr unsigned long long kGibibyte = 1ULL << 30;

int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::atoi(value) : otherwise;
}

constexpr int kNoPermission = 4;
constexpr int kGpuIsLost = 15;

bool is_card(const char* name, uintptr_t card) { return card == static_cast<uintptr_t>(setting(name, 6)); }

template <typename T, typename Value>
int answer(T* out, Value value) {
  *out = static_cast<T>(value);
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the library's own names
extern "C" {

struct Process {
  unsigned pid;
  unsigned long long bytes;
};

int nvmlInit_v2() { return setting("STAND_IN_INIT_STATUS", 0); }
const char* nvmlErrorString(int status) {
  return status == kGpuIsLost ? "GPU is lost" : "Driver/library version mismatch";
}
int nvmlDeviceGetCount_v2(unsigned* count) { return answer(count, 6); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t* card) {
  if (is_card("STAND_IN_LOST_CARD", index)) return kGpuIsLost;
  return is_card("STAND_IN_FORBIDDEN_CARD", index) ? kNoPermission : answer(card, index);
}
int nvmlDeviceGetMigMode(uintptr_t card, unsigned* mode, unsigned* /*pending*/) {
  return answer(mode, is_card("STAND_IN_MIG_CARD", card));
}
int nvmlSystemGetCudaDriverVersion_v2(int* version) { return answer(version, setting("STAND_IN_CUDA", 99000)); }
int nvmlDeviceGetUtilizationRates(uintptr_t /*card*/, unsigned* rates) { return answer(rates, 37); }
int nvmlDeviceGetTemperature(uintptr_t /*card*/, int /*sensor*/, unsigned* degrees) { return answer(degrees, 91); }
int nvmlDeviceGetCurrentClocksThrottleReasons(uintptr_t /*card*/, unsigned long long* why) { return answer(why, 0x20); }

int nvmlSystemGetDriverVersion(char* text, unsigned size) { return std::snprintf(text, size, "470.57") < 0; }
int nvmlDeviceGetName(uintptr_t /*card*/, char* text, unsigned size) { return std::snprintf(text, size, "Card") < 0; }

int nvmlDeviceGetUUID(uintptr_t card, char* text, unsigned size) {
  return std::snprintf(text, size, "GPU-%d-%d", setting("STAND_IN_HOST", 0), static_cast<int>(card)) < 0;
}

int nvmlDeviceGetMemoryInfo(uintptr_t card, unsigned long long* memory) {
  if (is_card("STAND_IN_MIG_CARD", card)) return kNoPermission;
  if (is_card("STAND_IN_MUTE_CARD", card)) return kGpuIsLost;
  memory[0] = 24 * kGibibyte;
  memory[1] = setting("STAND_IN_FREE_MIB", 24 << 10) * (kGibibyte >> 10);
  return 0;
}

int nvmlDeviceGetCudaComputeCapability(uintptr_t card, int* major, int* minor) {
  *minor = 5;
  return answer(major, is_card("STAND_IN_OLD_CARD", card) ? 7 : setting("STAND_IN_GENERATION", 8));
}

/// All cards reach each other over PCIe, and NVLink bridges join them in pairs.
int nvmlDeviceGetP2PStatus(uintptr_t card, uintptr_t other, int capability, int* status) {
  constexpr int kNvLink = 2;
  constexpr int kNotSupported = 5;
  return answer(status, capability == kNvLink && card / 2 != other / 2 ? kNotSupported : 0);
}

int nvmlDeviceGetComputeRunningProcesses_v2(uintptr_t /*card*/, unsigned* count, Process* processes) {
  *processes = {static_cast<unsigned>(setting("STAND_IN_USER", 0)), 3 * kGibibyte};
  return answer(count, processes->pid != 0 ? 1 : 0);
}
}
// NOLINTEND(readability-identifier-naming)
