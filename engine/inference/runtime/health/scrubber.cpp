#include "engine/inference/runtime/health/scrubber.h"

#include <algorithm>

namespace lockstep {
namespace {

/// Long enough to hide the cost of a launch on a GPU.
constexpr size_t kPieceBytes = size_t{64} << 20;

/// A small model is read more often than once in a round, since that costs next to nothing.
constexpr double kLeastBytesPerSecond = 4e6;

double in_seconds(Scrubber::Clock::duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

Scrubber::Scrubber(Backend& backend, const WorkLimits& limits, std::vector<WeightRegion> regions,
                   std::function<Clock::time_point()> now)
    : backend_(backend),
      now_(std::move(now)),
      regions_(std::move(regions)),
      known_answer_(backend, limits),
      answer_(known_answer_.compute()),
      answer_passed_{now_()},
      last_turn_(answer_passed_) {
  for (size_t region = 0; region < regions_.size(); ++region) {
    const std::span<const std::byte> memory = regions_[region].memory;
    for (size_t first = 0; first < memory.size(); first += kPieceBytes) {
      Piece& piece =
          pieces_.emplace_back(Piece{region, memory.subspan(first, std::min(kPieceBytes, memory.size() - first))});
      piece.hash = hash_of(piece);
      piece.passed = answer_passed_;
    }
    all_bytes_ += static_cast<double>(memory.size());
  }
  next_turn_ = now_() + kTurn;
}

Decay Scrubber::since(const Pass& pass, int64_t steps, const WeightRegion& region) const {
  return {region.name, region.feeds, pass.steps, steps - 1, in_seconds(now_() - pass.time)};
}

std::optional<Decay> Scrubber::take_turn(int64_t steps) {
  const Pass turn{now_(), steps};
  const bool is_busy = steps != last_turn_.steps;
  const double elapsed = in_seconds(turn.time - std::exchange(last_turn_, turn).time);
  next_turn_ = Clock::time_point((turn.time.time_since_epoch() / kTurn + 1) * kTurn);
  // No more than a second's worth of either is saved up, since that would make for a long pause later.
  const double bytes_per_second = std::max(all_bytes_ / in_seconds(kRound), kLeastBytesPerSecond);
  owed_bytes_ = std::min(all_bytes_, std::min(owed_bytes_, bytes_per_second) + bytes_per_second * elapsed);
  spare_seconds_ = std::min(spare_seconds_, kBusyShare) + kBusyShare * elapsed;
  const auto has_time = [&] { return !is_busy || in_seconds(now_() - turn.time) < spare_seconds_; };

  if (turn.time - answer_passed_.time >= kKnownAnswerInterval && has_time()) {
    if (known_answer_.compute() != answer_) return since(answer_passed_, steps);
    answer_passed_ = turn;
  }
  for (; owed_bytes_ > 0 && has_time(); next_piece_ = (next_piece_ + 1) % pieces_.size()) {
    Piece& piece = pieces_[next_piece_];
    if (hash_of(piece) != piece.hash) return since(piece.passed, steps, regions_[piece.region]);
    piece.passed = turn;
    owed_bytes_ -= static_cast<double>(piece.memory.size());
  }
  if (is_busy) spare_seconds_ -= in_seconds(now_() - turn.time);
  return std::nullopt;
}

}  // namespace lockstep
