#pragma once

#include <string>
#include <vector>

#include "engine/base/range.h"

namespace lockstep {

inline constexpr int kMaxStageGpus = 64;

/// A rank's place in its job.
struct Topology {
  int rank = 0;
  std::vector<Range> stages{{0, 1}};  ///< The ranks of each pipeline stage, consecutive from 0.

  int ranks() const { return stages.back().end; }
  int stage() const {
    int index = 0;
    while (!stages[index].contains(rank)) ++index;
    return index;
  }
  Range peers() const { return stages[stage()]; }
  int tp_rank() const { return rank - peers().begin; }
  bool in_first_stage() const { return stages.front().contains(rank); }
  bool in_last_stage() const { return stages.back().contains(rank); }

  /// The first rank of the last stage, where the logits arise.
  int leader() const { return stages.back().begin; }
};

/// How ranks find each other: a job-wide store, carried by the control channel.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  /// `value` is any bytes. A key is published once.
  virtual void publish(const std::string& key, const std::string& value) = 0;

  /// Waits until some rank has published the key.
  virtual std::string await(const std::string& key) = 0;
};

/// Where a rank or an agent listens for its peers, and whom it lets in.
struct LinkAccess {
  std::string address = "127.0.0.1";  ///< Numeric.
  Range ports;                        ///< Empty for any.
  std::string key;                    ///< Made for the job, and carried only by the control channel.
};

}  // namespace lockstep
