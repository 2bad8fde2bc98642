#pragma once

#include <cstdint>

namespace lockstep {

/// How deep a result may nest.
inline constexpr int kResultLevels = 64;

/// The most that a batch's input may hold.
struct BatchLimits {
  int64_t folder_entries = 1'000'000;
  int64_t file_bytes = int64_t{1} << 30;
  int64_t output_bytes = int64_t{16} << 30;  ///< Of a JSON Lines file of results, which is held in memory.
  int64_t records = 4'000'000;

  /// In one file. Each gets a failure record, and so many mean that the file is of another kind.
  int64_t unusable_records = 10'000;

  int64_t record_bytes = int64_t{64} << 20;

  /// A result keeps a displaced field two levels deeper, and must still pass parse_json().
  int record_levels = 32;
};

}  // namespace lockstep
