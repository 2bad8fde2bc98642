#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/diagnosis/recorder/recorder_layout.h"
#include "engine/os/unique_fd.h"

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
  KvTokensUsed,   ///< On the leader: the room in pages that requests hold.
  Preemptions,    ///< On the leader.
  SettingUp,      ///< 1 while the host does first-time work within a step: capturing a graph, connecting, loading code.
  Sending,        ///< 1 while the host waits, outside a collective, for a link to take what the rank has computed.
  CheckingSince,  ///< While the rank checks its device: when that began, in nanoseconds of the steady clock.
  StepTokens,     ///< This and the next are set by Recorder::note_size().
  StepPairs,
  Count,
};

/// A collective to which a rank has come late in every step since `first`, up to its latest.
struct Lingering {
  Record first;
  int64_t steps = 0;
  double seconds = 0;  ///< The shortest of the delays.
};

/// How a rank's time divides, by the marks of the steps that it has finished.
struct Pace {
  static constexpr int kWindowSteps = 128;

  std::optional<Lingering> lingering;
  double waiting_seconds = 0;  ///< Inside the collectives of its latest step.
  int64_t window_end = 0;      ///< The step that follows the latest whole window; 0 before the first.
  double working_seconds = 0;  ///< Outside collectives, in the median step of that window.
};

/// A rank's check of its own device has failed.
struct Decay {
  std::string tensor;        ///< Whose bytes have changed. Empty if a known answer came out differently.
  std::optional<Site> site;  ///< Which that tensor feeds, if it does so directly.
  int64_t first_step = 0;    ///< The steps since the same check last passed. There may be none.
  int64_t last_step = 0;
  double seconds = 0;  ///< The time since then.
};

/// A recorder as an outsider saw it at one moment.
struct RecorderSnapshot {
  RankPhase phase = RankPhase::Starting;
  int64_t heartbeat = 0;
  int64_t loaded_bytes = 0;
  int64_t kv_tokens_used = 0;

  /// The latest collectives, oldest first. The last one is where the rank stands: the one that it is inside or comes
  /// to next, or else the last of its last step.
  std::vector<Record> records;

  std::optional<Record> fault;      ///< The first whose check was PeerFault or worse.
  std::optional<Record> nonfinite;  ///< In the latest step that met NaN or infinity, the first that did.

  int64_t preemptions = 0;

  std::optional<Record> skipped;  ///< The first that has no marks, though the rank has gone on.
  bool setting_up = false;
  bool sending = false;
  int64_t step_tokens = 0;  ///< Of its latest step.
  int64_t step_pairs = 0;   ///< Of a token and a key that it may attend to, in that step.
  Pace pace;
  double checking_seconds = 0;  ///< For how long a check of its device has been under way.
  std::optional<Decay> decay;
};

class PaceKeeper;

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

  /// From the back end, as it starts a step. Time limits follow from it.
  void note_size(int tokens, int64_t attention_pairs);

  /// Once, before the rank halts. A long name of a tensor loses its start.
  void note_decay(const Decay& decay);

  /// Marks for the step's `index`-th collective, from a back end that works on the host.
  void mark_entered(int index);
  void mark_left(int index);
  void mark_result(int index, uint64_t digest, uint32_t check);
  const Record& announced(int index) const;

  /// For a back end whose device writes the marks: the page-aligned ring, and where in it the step starts.
  std::span<Record> ring();
  int first_of_step() const;

  /// The host marks a collective for that device, by the device's clock as reckoned from the end of the last step.
  /// Returns false if that is too long ago.
  bool mark_entered_for_device(int index);

  /// After a step: keeps its pace and failed checks for snapshots. Returns false if any check so far was PeerFault or
  /// worse, or a collective was skipped.
  bool conclude_step();

 private:
  struct Shared;

  void map();
  Record& of_step(int index) const;

  UniqueFd memory_;
  Shared* shared_ = nullptr;
  std::unique_ptr<PaceKeeper> pace_;
  uint64_t concluded_ns_ = 0;
  uint64_t last_left_ns_ = 0;  ///< Just before that, by the device's clock.
};

/// Holds a gauge at a value until the end of the scope.
class RaisedGauge {
 public:
  RaisedGauge(Recorder& recorder, Gauge gauge, int64_t value = 1) : recorder_(recorder), gauge_(gauge) {
    recorder_.set(gauge_, value);
  }
  ~RaisedGauge() { recorder_.set(gauge_, 0); }
  RaisedGauge(const RaisedGauge&) = delete;
  RaisedGauge& operator=(const RaisedGauge&) = delete;

 private:
  Recorder& recorder_;
  Gauge gauge_;
};

}  // namespace lockstep
