#pragma once

#include <cstddef>
#include <span>

namespace lockstep {

/// A rank's own connections to other ranks, as a back end uses them. Every call waits without limit, and throws
/// PeerLost if a connection has broken.
class Links {
 public:
  /// A message to or from a rank of the job.
  struct Transfer {
    int rank = 0;
    std::span<std::byte> bytes;
  };

  /// Each end of a link between stages has so many buffers: one for the rank, and one for the link meanwhile.
  static constexpr int kStageBuffers = 2;

  virtual ~Links() = default;

  /// Within a stage, for a back end that uses_host_memory(): makes all these transfers at once. A message of another
  /// size than its receiver's is never taken, so that rank stays inside its collective, and the records show why.
  virtual void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) = 0;

  /// On the first rank of a stage: a free buffer in Backend::allocate_host() memory.
  virtual std::span<std::byte> next_stage_buffer() = 0;

  /// Starts to send the first bytes of that buffer, and returns at once.
  virtual void send_to_next_stage(size_t bytes) = 0;

  /// The next message, which must be of this size. It lies in the same kind of memory, until the next call.
  virtual std::span<const std::byte> receive_from_previous_stage(size_t bytes) = 0;
};

}  // namespace lockstep
