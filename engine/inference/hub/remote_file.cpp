#include "engine/inference/hub/remote_file.h"

#include <chrono>
#include <thread>
#include <utility>

namespace lockstep {

RemoteFile remote_file(std::shared_ptr<HubClient> hub, const HubFile& file) {
  const auto read = [hub = std::move(hub), file](int64_t offset, std::span<char> out) {
    constexpr int kAttempts = 3;
    constexpr std::chrono::milliseconds kPause(250);
    for (int attempt = 1;; ++attempt) {
      try {
        return hub->read(file, offset, out);
      } catch (const NetworkError&) {
        if (attempt == kAttempts) throw;
        std::this_thread::sleep_for(kPause * attempt);
      }
    }
  };
  return {file.size_bytes, read};
}

}  // namespace lockstep
