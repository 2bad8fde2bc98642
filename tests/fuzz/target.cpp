#include "tests/fuzz/target.h"

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace lockstep::fuzz {
namespace {

std::vector<const Target*>& registry() {
  static std::vector<const Target*> all;
  return all;
}

}  // namespace

Target::Target(std::string_view target_name, void (*use_input)(std::string_view)) : name(target_name), use(use_input) {
  registry().push_back(this);
}

const std::vector<const Target*>& targets() { return registry(); }

void require(bool holds, std::string_view property) {
  if (holds) return;
  fmt::print(stderr, "This does not hold: {}\n", property);
  std::abort();
}

/// run.sh limits processor time, and SIGUSR1 makes libFuzzer end with its statistics.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  std::signal(SIGXCPU, [](int) { std::raise(SIGUSR1); });
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  accepts([&] { targets().front()->use({reinterpret_cast<const char*>(data), size}); });
  return 0;
}

}  // namespace lockstep::fuzz
