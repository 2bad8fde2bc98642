#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "engine/api/plan.h"
#include "engine/api/request.h"
#include "engine/diagnosis/recorder/recorder_layout.h"

namespace lockstep::cli {

struct BenchFigures {
  std::string device;
  int batch = 1;
  int prompt_tokens = 128;
  int new_tokens = 256;
  double ready_seconds = 0;
  double start_to_token_seconds = 0;
  double first_token_seconds = 0;
  double decode_tokens_per_second = 0;
  double predicted_tokens_per_second = 0;  ///< By the planner, for this work.
  bool rates_are_measured = false;
  double copy_bytes_per_second = 0;
  int64_t step_bytes = 0;      ///< From decode_step_bytes().
  int64_t streamed_bytes = 0;  ///< Of those, by the rank that takes the most from host memory.
  double host_bytes_per_second = 0;
  std::optional<double> prefill_roofline_seconds;  ///< For whole steps of a single stage, on a GPU.
  std::optional<double> collective_fraction;       ///< For several ranks.
  DraftKind draft = DraftKind::None;
  int64_t decoded_tokens = 0;  ///< These three are of all timed runs.
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;

  /// For each sequence.
  double tokens_per_step() const {
    return static_cast<double>(decoded_tokens) / static_cast<double>(decoded_tokens - accepted_tokens);
  }

  /// The speed at which a step would take no longer than reading its bytes.
  double roofline_tokens_per_second() const;
  double roofline_fraction() const { return decode_tokens_per_second / roofline_tokens_per_second(); }
};

/// What a decode step must read one after another: the weights of the busiest device of each stage, and its part of so
/// many cached tokens.
int64_t decode_step_bytes(const JobPlan& plan, int sequences, int64_t context);

/// How much of a rank's time goes by inside collectives, from samples of its recorder.
class CollectiveClock {
 public:
  /// Consecutive records, oldest first.
  void observe(std::span<const Record> records);
  std::optional<double> fraction() const;

 private:
  uint64_t inside_ns_ = 0;
  uint64_t total_ns_ = 0;
};

struct BatchTiming {
  double first_token_seconds = 0;       ///< Until every sequence has one.
  double decode_tokens_per_second = 0;  ///< From the batch's first token to its last.
};

/// For sequences that were requested together.
BatchTiming time_batch(std::span<const SequenceFinished> sequences);

/// The median of each figure.
BatchTiming median(std::span<const BatchTiming> runs);

}  // namespace lockstep::cli
