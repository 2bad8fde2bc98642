#include "engine/inference/hub/download.h"

#include <chrono>
#include <random>
#include <thread>
#include <vector>

#include <fcntl.h>
#include <openssl/evp.h>

#include "engine/inference/hub/shared_disk.h"
#include "engine/os/files.h"
#include "engine/os/unique_fd.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int kMaxFruitlessAttempts = 4;
constexpr auto kFirstPause = 250ms;

/// A download in progress, kept beside the blob that it will become.
class PartialFile {
 public:
  /// Without the blob's lock, processes cannot share an unfinished file, so each has its own, which none resumes.
  PartialFile(const fs::path& blob, bool is_locked, const HubFile& file, const FileProgress& progress)
      : path_(blob.string() + (is_locked ? "" : fmt::format(".{:08x}", std::random_device()())) + ".incomplete"),
        can_be_resumed_(is_locked),
        size_bytes_(size_on_disk(path_)),
        fd_(::open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)),
        file_(file),
        progress_(progress) {
    if (!fd_) throw write_failure(path_);
    if (size_bytes_ > file_.size_bytes) shorten(0);
  }

  ~PartialFile() {
    if (!can_be_resumed_) ::unlink(path_.c_str());
  }

  /// Fetches the rest. Returns false, and is empty again, if the whole does not have its hash.
  bool complete(HubClient& hub) {
    fetch_rest(hub);
    if (has_right_hash()) return true;
    shorten(0);
    return false;
  }

  void move_to(const fs::path& blob) {
    if (::fsync(fd_.get()) != 0) throw write_failure(path_);
    fs::rename(path_, blob);
  }

 private:
  void shorten(int64_t size_bytes) {
    if (::ftruncate(fd_.get(), size_bytes) != 0) throw write_failure(path_);
    size_bytes_ = size_bytes;
  }

  void write(int64_t offset, std::string_view bytes) {
    if (offset > size_bytes_) throw environment_error("The hub skipped a part of {}.", file_.name);
    if (offset < size_bytes_) shorten(offset);
    if (!write_all(fd_.get(), bytes)) throw write_failure(path_);
    size_bytes_ += std::ssize(bytes);
  }

  /// Goes on after a broken connection for as long as attempts get further.
  void fetch_rest(HubClient& hub) {
    int64_t furthest = size_bytes_;
    for (int fruitless = 0; size_bytes_ < file_.size_bytes;) {
      try {
        hub.download(
            file_, size_bytes_, [this](int64_t offset, std::string_view bytes) { write(offset, bytes); },
            [this] { progress_(size_bytes_); });
      } catch (const NetworkError& error) {
        fruitless = size_bytes_ > furthest ? 0 : fruitless + 1;
        furthest = std::max(furthest, size_bytes_);
        if (fruitless == kMaxFruitlessAttempts) {
          throw environment_error("Cannot download {}. {} The next attempt resumes it.", file_.name, error.what());
        }
        std::this_thread::sleep_for(kFirstPause * fruitless);
      } catch (const HubBusy& error) {
        throw environment_error("Cannot download {}. {} The next attempt resumes it.", file_.name, error.what());
      }
    }
  }

  bool has_right_hash() const {
    const bool is_git_hash = file_.etag.size() == 40;
    if (!is_git_hash && file_.etag.size() != 64) return true;  // A mirror's own tag, which says nothing of the bytes.

    const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    if (!hash || EVP_DigestInit(hash.get(), is_git_hash ? EVP_sha1() : EVP_sha256()) != 1) {
      throw environment_error("Cannot check {}: OpenSSL refuses to hash it.", file_.name);
    }
    if (is_git_hash) {
      const std::string header = fmt::format("blob {}", size_bytes_);
      EVP_DigestUpdate(hash.get(), header.c_str(), header.size() + 1);
    }
    std::vector<unsigned char> buffer(size_t{1} << 20);
    for (int64_t offset = 0; offset < size_bytes_; progress_(size_bytes_)) {
      const ssize_t count = ::pread(fd_.get(), buffer.data(), buffer.size(), offset);
      if (count < 0) throw system_error("Cannot read {}", path_.string());
      if (count == 0) return false;
      EVP_DigestUpdate(hash.get(), buffer.data(), count);
      offset += count;
    }

    unsigned length = 0;
    EVP_DigestFinal(hash.get(), buffer.data(), &length);
    std::string digest;
    for (unsigned i = 0; i < length; ++i) digest += fmt::format("{:02x}", buffer[i]);
    return digest == file_.etag;
  }

  fs::path path_;
  bool can_be_resumed_;
  int64_t size_bytes_;
  UniqueFd fd_;
  const HubFile& file_;
  const FileProgress& progress_;
};

}  // namespace

void download_file(HubClient& hub, const HubCache& cache, const HubFile& file, const FileProgress& progress) {
  const UniqueFd lock = take_lock(cache.lock(file), file.name, [&] {
    const int64_t bytes = cache.bytes_present(file);
    progress(bytes);
    return bytes;
  });
  if (cache.holds(file.commit, file.name)) return;

  const fs::path blob = cache.blob(file);
  if (!fs::exists(blob) || size_on_disk(blob) != file.size_bytes) {
    fs::create_directories(blob.parent_path());
    PartialFile partial(blob, static_cast<bool>(lock), file, progress);
    // What an earlier attempt left may be the damaged part, so a wrong hash gets one more try, from the start.
    bool verified = partial.complete(hub);
    if (!verified) verified = partial.complete(hub);
    if (!verified) throw environment_error("{} arrived damaged twice: its hash is not {}.", file.name, file.etag);
    partial.move_to(blob);
  }
  cache.publish(file);
}

}  // namespace lockstep
