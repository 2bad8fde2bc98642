#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "engine/plan/plan.h"
#include "engine/runtime/request.h"

namespace lockstep::cli {

struct BenchFigures {
  std::string device;
  int batch = 1;
  int prompt_tokens = 128;
  int new_tokens = 256;
  double ready_seconds = 0;
  double first_token_seconds = 0;
  double decode_tokens_per_second = 0;
  double copy_bytes_per_second = 0;
  int64_t step_bytes = 0;  ///< From decode_step_bytes().

  /// The speed at which a step would take no longer than reading its weights.
  double floor_tokens_per_second() const { return batch * copy_bytes_per_second / static_cast<double>(step_bytes); }
  double floor_fraction() const { return decode_tokens_per_second / floor_tokens_per_second(); }
};

/// The weights that a decode step must read one after another: those of the busiest device of each stage.
int64_t decode_step_bytes(const JobPlan& plan);

struct BatchTiming {
  double first_token_seconds = 0;       ///< Until every sequence has one.
  double decode_tokens_per_second = 0;  ///< From the batch's first token to its last.
};

/// For sequences that were requested together.
BatchTiming time_batch(std::span<const SequenceFinished> sequences);

/// The median of each figure.
BatchTiming median(std::span<const BatchTiming> runs);

}  // namespace lockstep::cli
