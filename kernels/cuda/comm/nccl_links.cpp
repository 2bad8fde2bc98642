#include "kernels/cuda/comm/nccl_links.h"

#include <nccl.h>

#include "engine/inference/backend/peer_lost.h"
#include "kernels/cuda/runtime/vendor_library.h"

namespace lockstep::cuda {
namespace {

constexpr int64_t kSmallTrialBytes = 256;
constexpr int64_t kLargeTrialBytes = 4 << 20;

}  // namespace

struct NcclLinks::Library {
  SharedLibrary library = load_vendor_library("libnccl.so.2", "NCCL, which a stage of several GPU ranks needs");
  // NOLINTBEGIN(readability-identifier-naming): the library's own names
  LOCKSTEP_IMPORT(ncclAllGather);
  LOCKSTEP_IMPORT(ncclBroadcast);
  LOCKSTEP_IMPORT(ncclCommAbort);
  LOCKSTEP_IMPORT(ncclCommGetAsyncError);
  LOCKSTEP_IMPORT(ncclCommInitRank);
  LOCKSTEP_IMPORT(ncclGetErrorString);
  LOCKSTEP_IMPORT(ncclGetLastError);
  LOCKSTEP_IMPORT(ncclGetUniqueId);
  LOCKSTEP_IMPORT(ncclGroupEnd);
  LOCKSTEP_IMPORT(ncclGroupStart);
  LOCKSTEP_IMPORT(ncclRecv);
  LOCKSTEP_IMPORT(ncclSend);
  // NOLINTEND(readability-identifier-naming)

  void require(ncclResult_t status, std::string_view action) const {
    if (status == ncclSuccess) return;
    const std::string message =
        fmt::format("NCCL failed to {}: {}. {}", action, ncclGetErrorString(status), ncclGetLastError(nullptr));
    if (status == ncclRemoteError) throw PeerLost(message);
    throw Error(ErrorKind::Environment, message);
  }

  /// It came with NCCL 2.32, so the header that we build with may lack it.
  void encrypt_sockets(const std::string& key) const {
    struct Config {  // ncclEncryptionConfig_t
      size_t size = sizeof(Config);
      unsigned magic = 0xCAFEBEEF;
      unsigned version = 23200;
      int mode = 1;  // A pre-shared key.
      const char* key = nullptr;
    };
    const Config config{.key = key.c_str()};
    require(library.function<ncclResult_t(const Config*)>("ncclSetEncryption")(&config), "take a key");
  }
};

NcclLinks::NcclLinks(Topology topology, const std::string& key, Rendezvous& rendezvous, Stream& stream)
    : topology_(std::move(topology)), stream_(stream), nccl_(std::make_unique<Library>()) {
  if (!key.empty()) nccl_->encrypt_sockets(key);
  // Freeing it waits for the device, so it outlives the abort.
  const auto buffer = allocate_device<std::byte>(kLargeTrialBytes);
  connect(rendezvous);
  try {
    try_out(buffer.get());
  } catch (...) {
    nccl_->ncclCommAbort(stage_);
    throw;
  }
}

NcclLinks::~NcclLinks() { nccl_->ncclCommAbort(stage_); }

void NcclLinks::connect(Rendezvous& rendezvous) {
  const std::string key = fmt::format("nccl/{}", topology_.stage());
  ncclUniqueId id{};
  if (topology_.tp_rank() == 0) {
    nccl_->require(nccl_->ncclGetUniqueId(&id), "start listening");
    rendezvous.publish(key, std::string(id.internal, sizeof id.internal));
  } else {
    rendezvous.await(key).copy(id.internal, sizeof id.internal);
  }
  nccl_->require(nccl_->ncclCommInitRank(&stage_, topology_.peers().size(), id, topology_.tp_rank()),
                 "connect the ranks");
}

// NCCL connects at a link's first transfer, which would otherwise make the first step look stalled. Large transfers may
// take other links than small ones.
void NcclLinks::try_out(std::byte* buffer) {
  const int64_t large_bytes = kLargeTrialBytes / kSmallTrialBytes / topology_.peers().size() * kSmallTrialBytes;
  for (const int64_t bytes : {kSmallTrialBytes, large_bytes}) {
    all_gather(buffer, bytes);
    if (!topology_.in_first_stage()) broadcast_from_first(buffer, bytes);
    if (topology_.in_last_stage()) gather_to_first(buffer, bytes);
  }
  stream_.wait([this] { check_health(); });
}

void NcclLinks::all_gather(std::byte* slots, int64_t slot_bytes) {
  nccl_->require(nccl_->ncclAllGather(slots + topology_.tp_rank() * slot_bytes, slots, slot_bytes, ncclChar, stage_,
                                      stream_.for_other_work()),
                 "gather");
}

void NcclLinks::gather_to_first(std::byte* slots, int64_t slot_bytes) {
  cudaStream_t stream = stream_.for_other_work();
  if (const int own = topology_.tp_rank(); own > 0) {
    return nccl_->require(nccl_->ncclSend(slots + own * slot_bytes, slot_bytes, ncclChar, 0, stage_, stream), "send");
  }
  nccl_->require(nccl_->ncclGroupStart(), "receive");
  for (int peer = 1; peer < topology_.peers().size(); ++peer) {
    nccl_->require(nccl_->ncclRecv(slots + peer * slot_bytes, slot_bytes, ncclChar, peer, stage_, stream), "receive");
  }
  nccl_->require(nccl_->ncclGroupEnd(), "receive");
}

void NcclLinks::broadcast_from_first(std::byte* data, int64_t bytes) {
  nccl_->require(nccl_->ncclBroadcast(data, data, bytes, ncclChar, 0, stage_, stream_.for_other_work()), "broadcast");
}

void NcclLinks::check_health() const {
  ncclResult_t status = ncclSuccess;
  nccl_->require(nccl_->ncclCommGetAsyncError(stage_, &status), "report its state");
  if (status == ncclInProgress) return;
  // A peer's death can also surface as a failed system call on its socket.
  nccl_->require(status == ncclSystemError ? ncclRemoteError : status, "finish a transfer");
}

}  // namespace lockstep::cuda
