#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "engine/api/topology.h"
#include "kernels/cuda/runtime/stream.h"

struct ncclComm;

namespace lockstep::cuda {

/// A rank's NCCL communicators: one for its stage, and one across stages. Transfers are queued on the stream, and can
/// be captured in a graph.
class NcclLinks {
 public:
  /// All ranks construct theirs together. It returns once each link has carried data.
  NcclLinks(Topology topology, Rendezvous& rendezvous, Stream& stream);

  /// Aborts, which needs no peer. Every graph that captured a transfer must be gone.
  ~NcclLinks();
  NcclLinks(const NcclLinks&) = delete;
  NcclLinks& operator=(const NcclLinks&) = delete;

  /// In place.
  void all_gather(std::byte* slots, int64_t slot_bytes);

  void send_to_next_stage(const std::byte* data, int64_t bytes);
  void receive_from_previous_stage(std::byte* data, int64_t bytes);

  /// Throws PeerLost if a transfer has failed. Such a transfer never ends, so whoever waits must ask.
  void check_health() const;

 private:
  struct Library;

  ncclComm* connect(Rendezvous& rendezvous, const std::string& key, Range ranks);
  void try_out(std::byte* buffer);
  void abort() noexcept;

  Topology topology_;
  Stream& stream_;
  std::unique_ptr<const Library> nccl_;
  ncclComm* stage_ = nullptr;
  ncclComm* job_ = nullptr;
};

}  // namespace lockstep::cuda
