#include "kernels/cuda/comm/nccl_links.h"

#include <array>
#include <thread>

#include <nccl.h>

#include "engine/inference/backend/peer_lost.h"
#include "kernels/cuda/runtime/vendor_library.h"

namespace lockstep::cuda {
namespace {

constexpr int64_t kSmallTrialBytes = 256;
constexpr int64_t kLargeTrialBytes = 4 << 20;

}  // namespace

struct NcclLinks::Library {
  SharedLibrary library = load_vendor_library("libnccl.so.2", "NCCL, which a job of several GPU ranks needs");
  // NOLINTBEGIN(readability-identifier-naming): the library's own names
  LOCKSTEP_IMPORT(ncclAllGather);
  LOCKSTEP_IMPORT(ncclBroadcast);
  LOCKSTEP_IMPORT(ncclCommAbort);
  LOCKSTEP_IMPORT(ncclCommGetAsyncError);
  LOCKSTEP_IMPORT(ncclCommInitRank);
  LOCKSTEP_IMPORT(ncclGetErrorString);
  LOCKSTEP_IMPORT(ncclGetLastError);
  LOCKSTEP_IMPORT(ncclGetUniqueId);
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
};

NcclLinks::NcclLinks(Topology topology, Rendezvous& rendezvous, Stream& stream)
    : topology_(std::move(topology)), stream_(stream), nccl_(std::make_unique<Library>()) {
  // Freeing it waits for the device, so it outlives the abort.
  const auto buffer = allocate_device<std::byte>(kLargeTrialBytes);
  try {
    if (topology_.stages.size() > 1) job_ = connect(rendezvous, "nccl/job", {0, topology_.ranks()});
    if (topology_.peers().size() > 1) {
      stage_ = connect(rendezvous, fmt::format("nccl/stage/{}", topology_.stage()), topology_.peers());
    }
    try_out(buffer.get());
  } catch (...) {
    abort();
    throw;
  }
}

NcclLinks::~NcclLinks() { abort(); }

// An abort waits for its own kernels, which may be queued behind the other communicator's. So both go at once.
void NcclLinks::abort() noexcept {
  const auto in_thread = [this](ncclComm* communicator) {
    return std::jthread([this, communicator] {
      if (communicator == nullptr) return;
      cudaSetDevice(stream_.device());
      nccl_->ncclCommAbort(communicator);
    });
  };
  const std::array aborts{in_thread(stage_), in_thread(job_)};
}

ncclComm* NcclLinks::connect(Rendezvous& rendezvous, const std::string& key, Range ranks) {
  ncclUniqueId id{};
  if (topology_.rank == ranks.begin) {
    nccl_->require(nccl_->ncclGetUniqueId(&id), "start listening");
    rendezvous.publish(key, std::string(id.internal, sizeof id.internal));
  } else {
    rendezvous.await(key).copy(id.internal, sizeof id.internal);
  }
  ncclComm* communicator = nullptr;
  nccl_->require(nccl_->ncclCommInitRank(&communicator, ranks.size(), id, topology_.rank - ranks.begin),
                 "connect the ranks");
  return communicator;
}

// NCCL connects at a link's first transfer, which would otherwise make the first step look stalled. Large gathers may
// take other links than small ones.
void NcclLinks::try_out(std::byte* buffer) {
  if (!topology_.in_first_stage()) receive_from_previous_stage(buffer, kSmallTrialBytes);
  if (stage_ != nullptr) {
    all_gather(buffer, kSmallTrialBytes);
    all_gather(buffer, kLargeTrialBytes / kSmallTrialBytes / topology_.peers().size() * kSmallTrialBytes);
  }
  if (!topology_.in_last_stage() && topology_.tp_rank() == 0) send_to_next_stage(buffer, kSmallTrialBytes);
  stream_.wait([this] { check_health(); });
}

void NcclLinks::all_gather(std::byte* slots, int64_t slot_bytes) {
  nccl_->require(nccl_->ncclAllGather(slots + topology_.tp_rank() * slot_bytes, slots, slot_bytes, ncclChar, stage_,
                                      stream_.for_other_work()),
                 "gather");
}

void NcclLinks::send_to_next_stage(const std::byte* data, int64_t bytes) {
  nccl_->require(nccl_->ncclSend(data, bytes, ncclChar, topology_.peers().end, job_, stream_.for_other_work()), "send");
}

void NcclLinks::receive_from_previous_stage(std::byte* data, int64_t bytes) {
  if (topology_.tp_rank() == 0) {
    const int sender = topology_.stages[topology_.stage() - 1].begin;
    nccl_->require(nccl_->ncclRecv(data, bytes, ncclChar, sender, job_, stream_.for_other_work()), "receive");
  }
  if (stage_ != nullptr) {
    nccl_->require(nccl_->ncclBroadcast(data, data, bytes, ncclChar, 0, stage_, stream_.for_other_work()), "broadcast");
  }
}

void NcclLinks::check_health() const {
  for (ncclComm* communicator : {stage_, job_}) {
    if (communicator == nullptr) continue;
    ncclResult_t status = ncclSuccess;
    nccl_->require(nccl_->ncclCommGetAsyncError(communicator, &status), "report its state");
    if (status == ncclInProgress) continue;
    // A peer's death can also surface as a failed system call on its socket.
    nccl_->require(status == ncclSystemError ? ncclRemoteError : status, "finish a transfer");
  }
}

}  // namespace lockstep::cuda
