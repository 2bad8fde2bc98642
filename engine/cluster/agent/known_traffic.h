#pragma once

#include "engine/api/rates.h"
#include "engine/inference/backend/backend.h"

namespace lockstep {

/// Steps that only move values which every rank can work out. All ranks of a job make the same calls, and one that
/// receives a wrong value throws.
class KnownTraffic {
 public:
  /// NCCL sends small and large messages in different ways: here 2 KiB and 1 MiB from each rank.
  static constexpr int kSliceColumns = 512;
  static constexpr int kMostRows = 512;

  /// WorkLimits::stage_bytes.
  static int64_t stage_bytes() { return kMostRows * transfer_row_bytes(kSliceColumns); }

  KnownTraffic(Backend& backend, Recorder& recorder, const Topology& topology);

  void pass_through_stages();

  /// As RankRates::gather. Nothing for a stage of one rank.
  LinkRates time_gathers();

 private:
  Batch next_batch(int rows, int bucket);
  double median_seconds(int rows, int gathers);
  double gather(int rows, int gathers);
  void fill(MatrixView target, int first_column);
  std::optional<int> first_wrong_column(MatrixView values);

  Backend& backend_;
  Recorder& recorder_;
  Topology topology_;
  GatherLayout layout_;
  void* slots_;
  MatrixView whole_;
  int64_t step_ = -1;
};

}  // namespace lockstep
