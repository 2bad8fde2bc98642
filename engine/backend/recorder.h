#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/backend/recorder_layout.h"
#include "engine/base/unique_fd.h"

namespace lockstep {

enum class RankPhase : uint8_t {
  Starting,  ///< Opening the device.
  Loading,   ///< Reading weights, and checking kernels against them.
  Joining,   ///< Connecting to the other ranks.
  Idle,      ///< The leader has no request; a follower waits for a step plan.
  Running,   ///< In a step; the leader also between steps, while it has requests.
  Halted,    ///< Lost a peer or failed a check, and waits to be stopped.
};

/// "starting", "loading", …
std::string_view to_string(RankPhase phase);

/// Numbers that a rank publishes about itself.
enum class Gauge : uint8_t {
  Heartbeat,  ///< Rises every 50 ms, from a thread of its own, while the process is scheduled at all.
  LoadedBytes,
  KvTokensUsed,  ///< On the leader: the room in pages that requests hold.
  Preemptions,   ///< On the leader.
  Count,
};

/// A recorder as an outsider saw it at one moment.
struct RecorderSnapshot {
  RankPhase phase = RankPhase::Starting;
  int64_t heartbeat = 0;
  int64_t loaded_bytes = 0;
  int64_t kv_tokens_used = 0;

  /// The latest collectives, oldest first. The last one is where the rank stands: the first that it has not left, or
  /// else the last of its last step.
  std::vector<Record> records;

  std::optional<Record> fault;      ///< The first whose check was PeerFault or worse.
  std::optional<Record> nonfinite;  ///< In the latest step that met NaN or infinity, the first that did.

  int64_t preemptions = 0;
};

/// A rank's flight recorder: a ring in anonymous shared memory. The agent creates and reads it, and so it survives the
/// rank, which inherits the descriptor and writes it.
class Recorder {
 public:
  Recorder();
  explicit Recorder(UniqueFd inherited);
  ~Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  int descriptor() const { return memory_.get(); }

  /// For the reader. Holds at most `max_records` records.
  RecorderSnapshot snapshot(int max_records) const;

  /// For any thread of the rank.
  void set_phase(RankPhase phase);
  void set(Gauge gauge, int64_t value);
  void add(Gauge gauge, int64_t amount);

  /// Lists the collectives of the step about to run, without marks.
  void announce(std::span<const Record> collectives);

  /// Marks for the step's `index`-th collective, from a back end that works on the host.
  void mark_entered(int index);
  void mark_left(int index);
  void mark_result(int index, uint64_t digest, uint32_t check);
  const Record& announced(int index) const;

  /// For a back end whose device writes the marks: the page-aligned ring, and where in it the step starts.
  std::span<Record> ring();
  int first_of_step() const;

  /// After a step: keeps its failed checks for snapshots. Returns false if any check so far was PeerFault or worse.
  bool conclude_step();

 private:
  struct Shared;

  void map();
  Record& of_step(int index) const;

  UniqueFd memory_;
  Shared* shared_ = nullptr;
};

}  // namespace lockstep
