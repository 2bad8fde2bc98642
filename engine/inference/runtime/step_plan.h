#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/inference/backend/batch.h"

namespace lockstep {

/// What a step reports for an audit.
enum class TraceLevel : uint8_t { None, Slices, Tiles };

/// The leader's numbered batch. It goes to every rank of every stage and holds all that they need.
struct StepPlan {
  Batch batch;
  TraceLevel trace = TraceLevel::None;
};

/// One end of the stream of step plans. A sequence's page table rarely changes, so both ends remember those of the last
/// few plans, and only changes are sent. The checksum covers the whole tables, so the ends cannot drift apart unseen.
class StepPlanCodec {
 public:
  explicit StepPlanCodec(int stages) : stages_(stages) {}

  /// `sequences` has a number for each chunk, which is the same in every step of that sequence.
  std::string encode(const Batch& batch, std::span<const int32_t> sequences, TraceLevel trace);

  /// The plan that ends the job.
  static std::string encode_last();

  /// Nothing for the last plan. Throws if the bytes are damaged, or an earlier plan was missed.
  std::optional<StepPlan> decode(std::string_view bytes);

 private:
  struct PageTable {
    std::vector<int32_t> pages;
    std::vector<int32_t> window_pages;
    int64_t step = 0;  ///< The last that used it.
  };

  void forget_before(int64_t step);

  int stages_;
  std::map<int32_t, PageTable> tables_;
};

}  // namespace lockstep
