#pragma once

#include <optional>

#include "engine/api/plan.h"
#include "engine/diagnosis/recorder/recorder_layout.h"
#include "ui/item_models/table_model.h"
#include "ui/state/job/memory_use.h"
#include "ui/state/status.h"

namespace lockstep::ui {

struct RankRow {
  RankPlan plan;
  Status status;
  Range layers;
  bool current = false;  ///< The job runs and the rank reports. If not, its figures are only the last ones known.

  /// The forward pass, in the units of pass_position().
  int pass_length = 0;
  Range own_pass;
  std::optional<double> pass_position;
  std::optional<Record> position;
  std::optional<double> seconds_there;  ///< While it is in a step.

  std::optional<MemoryUse> use;
  std::optional<int64_t> used_bytes;
  int64_t peak_bytes = 0;
  std::optional<int> busy_percent;
  std::string condition;
};

/// A row for each rank of the plan. Its text says all that the lanes and bars paint.
class RankModel : public TableModel<RankRow> {
 public:
  enum Column : uint8_t {
    RankColumn,
    PlaceColumn,
    StageColumn,
    StatusColumn,
    PositionColumn,
    CollectiveColumn,
    TimeColumn,
    BusyColumn,
    PlanColumn,
    UsageColumn,
    LaneColumn,
  };

  RankModel();
  void show(const JobState& job);

  /// All bars share one scale. It reaches a GPU's capacity, but not a host's RAM, which would dwarf them.
  int64_t scale_bytes() const { return scale_bytes_; }

  /// The formats of quantised weights, or empty.
  const std::string& quantisation() const { return quantisation_; }

 private:
  QString text(const RankRow& rank, int column) const override;
  QVariant extra(const RankRow& rank, int column, int role) const override;

  int64_t scale_bytes_ = 1;
  std::string quantisation_;
};

/// "layers 0–5".
QString layers_text(Range layers);

}  // namespace lockstep::ui
