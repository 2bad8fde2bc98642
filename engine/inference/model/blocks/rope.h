#pragma once

#include <cstdint>
#include <variant>
#include <vector>

namespace lockstep {

/// Llama 3 slows the low rotary frequencies by `factor`, and blends between two wavelengths.
struct Llama3Scaling {
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  int original_positions = 0;

  bool operator==(const Llama3Scaling&) const = default;
};

/// Slows every frequency by `factor`.
struct LinearScaling {
  double factor = 1;

  bool operator==(const LinearScaling&) const = default;
};

/// YaRN keeps the frequencies that make over `beta_fast` turns in the original positions, slows those that make under
/// `beta_slow` by `factor`, and blends between them by the pair's index.
struct YarnScaling {
  double factor = 1;
  int original_positions = 0;
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;         ///< Widens the blend to whole pairs.
  double attention_factor = 1;  ///< Multiplies cosines and sines.

  bool operator==(const YarnScaling&) const = default;
};

/// Slows each pair's frequency by its own divisor. That is LongRoPE, and GGUF stores Llama 3's scaling so.
struct DivisorScaling {
  std::vector<float> divisors;  ///< Infinity leaves a pair unrotated.
  double attention_factor = 1;  ///< Multiplies cosines and sines.

  bool operator==(const DivisorScaling&) const = default;
};

using RopeScaling = std::variant<std::monostate, LinearScaling, Llama3Scaling, YarnScaling, DivisorScaling>;

struct RopeConfig {
  double theta = 10000;
  RopeScaling scaling;
  int size = 0;              ///< The elements of a head that RoPE rotates.
  bool interleaved = false;  ///< Pairs are neighbours, and not half of `size` apart.

  bool operator==(const RopeConfig&) const = default;
};

/// Radians per position for each pair.
std::vector<float> rope_frequencies(const RopeConfig& rope);

/// Attention::rope for the first `positions`, with rows `stride` apart.
std::vector<float> rope_table(const RopeConfig& rope, int positions, int64_t stride);

}  // namespace lockstep
