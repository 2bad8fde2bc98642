#pragma once

namespace lockstep {

// What the planner goes by. A rate of 0 has not been measured.

/// One rank's GEMMs.
struct DeviceRates {
  double bytes_per_second = 0;              ///< Of 16-bit weights, for one row.
  double quantised_weights_per_second = 0;  ///< Of 4-bit weights, for one row.
  double products_per_second = 0;           ///< Multiply-adds, for many rows.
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
