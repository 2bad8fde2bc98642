#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "engine/api/topology.h"
#include "kernels/cuda/runtime/stream.h"

struct ncclComm;

namespace lockstep::cuda {

/// The NCCL communicator of a stage of several ranks. Transfers are queued on the stream, and can be captured in a
/// graph.
class NcclLinks {
 public:
  /// The stage's ranks construct theirs together. It returns once each link has carried data. `key` may be empty.
  NcclLinks(Topology topology, const std::string& key, Rendezvous& rendezvous, Stream& stream);

  /// Aborts, which needs no peer. Every graph that captured a transfer must be gone.
  ~NcclLinks();
  NcclLinks(const NcclLinks&) = delete;
  NcclLinks& operator=(const NcclLinks&) = delete;

  /// All in place.
  void all_gather(std::byte* slots, int64_t slot_bytes);
  void gather_to_first(std::byte* slots, int64_t slot_bytes);
  void broadcast_from_first(std::byte* data, int64_t bytes);

  /// Throws PeerLost if a transfer has failed. Such a transfer never ends, so whoever waits must ask.
  void check_health() const;

 private:
  struct Library;

  void connect(Rendezvous& rendezvous);
  void try_out(std::byte* buffer);

  Topology topology_;
  Stream& stream_;
  std::unique_ptr<const Library> nccl_;
  ncclComm* stage_ = nullptr;
};

}  // namespace lockstep::cuda
