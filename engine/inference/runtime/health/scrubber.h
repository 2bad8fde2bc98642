#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "engine/inference/model/weights/weights.h"
#include "engine/inference/runtime/health/known_answer.h"

namespace lockstep {

/// Checks a rank's device a little at a time, between steps: that its weights still have the hashes that they had
/// after loading, and that its kernels still give the known answer.
///
/// It reads all weights once in kRound. Beside steps it takes at most kBusyShare of the time, so a round takes longer
/// on a device that needs more than that.
class Scrubber {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr std::chrono::milliseconds kTurn{250};
  static constexpr std::chrono::seconds kRound{30};
  static constexpr std::chrono::seconds kKnownAnswerInterval{2};
  static constexpr double kBusyShare = 0.007;

  /// Takes the hashes and the answer. Tests give it a clock of their own.
  Scrubber(Backend& backend, const WorkLimits& limits, std::vector<WeightRegion> regions,
           std::function<Clock::time_point()> now = Clock::now);

  /// Devices that round alike have the same.
  uint64_t fingerprint() const { return answer_; }

  /// Turns fall at the same moments for all ranks of a host, so a stage pauses only once for them all.
  Clock::time_point next_turn() const { return next_turn_; }

  /// Does a turn's work. `steps` have been run so far.
  std::optional<Decay> take_turn(int64_t steps);

 private:
  /// When a check was last passed.
  struct Pass {
    Clock::time_point time;
    int64_t steps = 0;
  };

  struct Piece {
    size_t region = 0;
    std::span<const std::byte> memory;
    uint64_t hash = 0;
    Pass passed;
  };

  uint64_t hash_of(const Piece& piece) { return backend_.hash(piece.memory.data(), std::ssize(piece.memory)); }
  Decay since(const Pass& pass, int64_t steps, const WeightRegion& region = {}) const;

  Backend& backend_;
  std::function<Clock::time_point()> now_;
  std::vector<WeightRegion> regions_;
  std::vector<Piece> pieces_;
  double all_bytes_ = 0;
  KnownAnswer known_answer_;
  uint64_t answer_;
  Pass answer_passed_;

  Pass last_turn_;
  Clock::time_point next_turn_;
  size_t next_piece_ = 0;
  double owed_bytes_ = 0;     ///< That are due by now. Negative after a piece that was larger.
  double spare_seconds_ = 0;  ///< Of kBusyShare. Likewise.
};

}  // namespace lockstep
