#pragma once

#include <optional>
#include <string>
#include <variant>

#include "engine/backend/drill.h"
#include "engine/plan/plan.h"
#include "engine/runtime/request.h"

namespace lockstep {

/// Everything that a rank is told when it starts.
struct RankSpec {
  int rank = 0;
  JobPlan plan;
  std::string model_folder;  ///< On the rank's host.
  bool random_weights = false;
  int threads = 1;                    ///< For a CPU rank.
  std::string address = "127.0.0.1";  ///< Numeric; where it listens for its peers.
  std::optional<Drill> drill;         ///< Ignored unless it names this rank.
};

struct CancelRequest {
  RequestId request = 0;
};

/// Asks for the DeviceSpeed of the leader's device.
struct MeasureDevice {};

/// For the leader only.
using LeaderCommand = std::variant<Request, CancelRequest, MeasureDevice>;

/// A rank's digests of its own slices in one step, for an audit.
struct SliceDigests {
  Site site;
  int first_column = 0;
  std::vector<uint64_t> digests;  ///< One for each kTile columns, over all live rows.
};

struct StepTraced {
  int rank = 0;
  int64_t step = 0;
  std::vector<SliceDigests> slices;  ///< In the order of the forward pass.
};

/// From every rank, once it has loaded and joined. The fields are the leader's to fill.
struct RankReady {
  bool has_tokenizer = false;
  bool has_chat_template = false;
  std::optional<std::string> inexact;  ///< For the user: which ranks round differently from the leader.
};

using RankReport =
    std::variant<RankReady, PrefillProgress, TokenGenerated, SequenceFinished, RequestFailed, DeviceSpeed, StepTraced>;

}  // namespace lockstep
