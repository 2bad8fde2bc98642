#pragma once

#include <array>
#include <optional>

#include "engine/plan/plan.h"
#include "ui/models/status.h"
#include "ui/models/table_model.h"

namespace lockstep::ui {

struct JobState;

struct MemoryPart {
  const char* name;
  int64_t MemoryPlan::* bytes;
};

/// In the order in which they are stacked.
inline constexpr std::array<MemoryPart, 4> kMemoryParts{{{"Weights", &MemoryPlan::weight_bytes},
                                                         {"KV cache", &MemoryPlan::kv_bytes},
                                                         {"Workspace", &MemoryPlan::workspace_bytes},
                                                         {"Overhead", &MemoryPlan::overhead_bytes}}};

struct RankRow {
  RankPlan plan;
  Status status;
  Range layers;
  bool current = false;  ///< The job runs and the rank reports. If not, its position is only the last one known.

  /// The forward pass, in the units of pass_position().
  int pass_length = 0;
  Range own_pass;
  std::optional<double> pass_position;
  QString position;
  QString collective;

  /// Measured just now: a GPU's memory in use by all processes, or a CPU rank's own RAM.
  std::optional<int64_t> used_bytes;
};

/// A row for each rank of the plan. Its text says all that the lanes and bars paint.
class RankModel : public TableModel<RankRow> {
 public:
  enum Column : uint8_t { RankColumn, PlaceColumn, LayersColumn, StatusColumn, PlanColumn, UsageColumn, LaneColumn };

  RankModel();
  void show(const JobState& job);

 private:
  QString text(const RankRow& rank, int column) const override;
  QVariant extra(const RankRow& rank, int column, int role) const override;
};

}  // namespace lockstep::ui
