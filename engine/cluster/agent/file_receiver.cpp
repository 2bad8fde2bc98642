#include "engine/cluster/agent/file_receiver.h"

#include <algorithm>
#include <optional>

#include <fcntl.h>

#include "engine/inference/hub/content_hashes.h"
#include "engine/inference/hub/hub_cache.h"
#include "engine/inference/hub/hub_settings.h"
#include "engine/inference/hub/shared_disk.h"
#include "engine/os/files.h"
#include "engine/os/folders.h"
#include "engine/os/private_socket.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBlockBytes = int64_t{1} << 20;

// Enough under way to fill a fast link, and little enough to leave heartbeats their turn on a slow one.
constexpr int64_t kWindowBytes = 4 * kBlockBytes;

const char* variable_that_moves(const OfferFiles& offer) {
  return offer.hub_model.empty() ? "XDG_CACHE_HOME" : "HF_HOME";
}

class Receipt {
 public:
  Receipt(const OfferFiles& offer, fs::path folder, const FileSource& source)
      : offer_(offer), folder_(std::move(folder)), source_(source) {
    for (const OfferedFile& file : offer_.files) total_bytes_ += file.bytes;
  }

  void run() {
    const UniqueFd lock = take_lock(folder_ / ".lock", folder_.filename().string(), [this] {
      const int64_t bytes = bytes_present();
      report("what another host is receiving", bytes);
      return bytes;
    });
    // Without a lock, hosts cannot share an unfinished file.
    if (!lock) unfinished_suffix_ += "-" + random_token();
    require_room(folder_, total_bytes_ - bytes_present(), "The copy", variable_that_moves(offer_));
    for (int index = 0; index < std::ssize(offer_.files); ++index) {
      complete(index);
      earlier_bytes_ += offer_.files[index].bytes;
    }
  }

 private:
  fs::path unfinished(const OfferedFile& file) const { return folder_ / (file.name + unfinished_suffix_); }

  int64_t bytes_present() const {
    int64_t bytes = 0;
    for (const OfferedFile& file : offer_.files) {
      bytes += std::min(file.bytes, std::max(size_on_disk(folder_ / file.name), size_on_disk(unfinished(file))));
    }
    return bytes;
  }

  bool report(const std::string& file, int64_t done_bytes) const {
    if (!source_.observer({file, done_bytes, total_bytes_})) throw environment_error("The copy was cancelled.");
    return true;
  }

  bool is_whole(const fs::path& path, const OfferedFile& file) const {
    const auto proceed = [&](const DownloadProgress&) { return report(file.name, earlier_bytes_ + file.bytes); };
    return fs::exists(path) && size_on_disk(path) == file.bytes &&
           hash_files({path}, proceed).front().hash == file.hash;
  }

  // What an earlier attempt left may be the damaged part, so a wrong hash gets one more try, from the start.
  void complete(int index) const {
    const OfferedFile& file = offer_.files[index];
    if (is_whole(folder_ / file.name, file)) return;
    for (int attempt = 0; attempt < 2; ++attempt) {
      fetch_rest(index);
      if (is_whole(unfinished(file), file)) return fs::rename(unfinished(file), folder_ / file.name);
      fs::remove(unfinished(file));
    }
    throw environment_error("{} arrived damaged twice. Check that nothing is changing it, and the disks.", file.name);
  }

  void fetch_rest(int index) const {
    const OfferedFile& file = offer_.files[index];
    const fs::path path = unfinished(file);
    const UniqueFd out(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    if (!out) throw write_failure(path);
    for (int64_t written = size_on_disk(path), asked = written; written < file.bytes;) {
      for (; asked < std::min(file.bytes, written + kWindowBytes); asked += kBlockBytes) {
        source_.ask({offer_.artifact, index, asked, std::min(kBlockBytes, file.bytes - asked)});
      }
      const std::string block = source_.next_block();
      if (!write_all(out.get(), block)) throw write_failure(path);
      written += std::ssize(block);
      report(file.name, earlier_bytes_ + written);
    }
    if (::fsync(out.get()) != 0) throw write_failure(path);
  }

  const OfferFiles& offer_;
  fs::path folder_;
  const FileSource& source_;
  std::string unfinished_suffix_ = ".unfinished";
  int64_t total_bytes_ = 0;
  int64_t earlier_bytes_ = 0;
};

}  // namespace

fs::path artifact_folder(Artifact artifact) {
  return fs::absolute(user_folder(UserFolder::Cache)) /
         (is_library(artifact) ? "lockstep-libraries" : "lockstep-models");
}

FilesReceived receive_files(const OfferFiles& offer, const FileSource& source) {
  std::optional<HubCache> hub;
  if (!offer.hub_model.empty()) hub.emplace(HubSettings::from_environment().cache, offer.hub_model);
  const fs::path folder = hub ? hub->snapshot(offer.folder) : artifact_folder(offer.artifact) / offer.folder;
  try {
    Receipt(offer, folder, source).run();
    if (hub) hub->set_main_commit(offer.folder);
  } catch (const fs::filesystem_error& error) {
    throw environment_error("Cannot write {}: {}. Make room, or set {} to another folder.", error.path1().string(),
                            error.code().message(), variable_that_moves(offer));
  }
  return {offer.artifact, is_library(offer.artifact) ? folder / offer.files.at(0).name : folder};
}

}  // namespace lockstep
