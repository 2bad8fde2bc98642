#pragma once

namespace lockstep {

// What the planner goes by. A rate of 0 has not been measured.

/// One rank's GEMMs.
struct DeviceRates {
  double bytes_per_second = 0;              ///< Of 16-bit weights, for one row.
  double quantised_weights_per_second = 0;  ///< Of 4-bit weights, for one row.
  double products_per_second = 0;           ///< Multiply-adds, for many rows.

  // A CPU can be a third slower at these.
  double few_row_products_per_second = 0;  ///< For kFewRows.
  double narrow_bytes_per_second = 0;      ///< Of matrices with kFewInputs, where the others have kInputs.

  static constexpr int kFewRows = 16;
  static constexpr int kInputs = 4096;
  static constexpr int kFewInputs = 1024;

  DeviceRates divided_by(double factor) const {
    return {bytes_per_second / factor, quantised_weights_per_second / factor, products_per_second / factor,
            few_row_products_per_second / factor, narrow_bytes_per_second / factor};
  }
};

struct LinkRates {
  double latency_seconds = 0;  ///< One way.
  double bytes_per_second = 0;
};

struct RankRates {
  DeviceRates device;
  LinkRates gather;     ///< For each other rank of a gather within its host.
  LinkRates next_host;  ///< From its host to the next, or from the last to the first.
};

}  // namespace lockstep
