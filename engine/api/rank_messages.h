#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/api/drill.h"
#include "engine/api/plan.h"
#include "engine/api/request.h"

namespace lockstep {

/// What a rank without a model does, besides passing known values through the job's links.
struct TrialTasks {
  bool measures = false;        ///< Its device, and the gathers of its stage.
  bool checks_kernels = false;  ///< Runs the selftest.
};

/// Everything that a rank is told when it starts.
struct RankSpec {
  int rank = 0;
  JobPlan plan;
  std::string model_folder;  ///< On the rank's host.
  bool random_weights = false;
  int threads = 1;  ///< For a CPU rank.
  LinkAccess access;
  std::optional<Drill> drill;       ///< Ignored unless it names this rank.
  std::string adapter_folder;       ///< On the rank's host, if the plan has adapted modules.
  std::optional<TrialTasks> trial;  ///< If given, it loads no model.
  bool encrypts_nccl = false;
  std::string draft_folder;  ///< On the rank's host, if the plan has a draft model.
};

struct CancelRequest {
  RequestId request = 0;
};

/// Asks for the DeviceSpeed of the leader's device.
struct MeasureDevice {};

/// For the leader only.
using LeaderCommand = std::variant<Request, CancelRequest, MeasureDevice>;

/// What a rank has worked out at a site, in the order in which it does so.
enum class TracedPart : uint8_t {
  Slice,   ///< Its own columns. The digests of all ranks' slices add up to the same on any split.
  Hidden,  ///< The hidden state afterwards, which every rank of a stage holds whole.
  Choice,  ///< On the leader, after the logits: their summaries, and the tokens chosen.
};

struct PartDigest {
  Site site;
  TracedPart part = TracedPart::Slice;
  Range columns;            ///< At the embedding, those of the vocabulary.
  uint64_t digest = 0;      ///< Over all live rows.
  bool impossible = false;  ///< The rank's own data shows it to be wrong.

  /// In a detailed step, the terms of a slice's digest: for each kTile columns, or for each attention head.
  int tile_columns = 0;
  std::vector<uint64_t> tiles;
};

/// A rank's digests of one step, for an audit. The leader's come before the step's tokens.
struct StepTraced {
  int rank = 0;
  int64_t step = 0;
  std::vector<PartDigest> parts;  ///< In the order of the forward pass.
};

/// From every rank, once it has loaded and joined. The fields are the leader's to fill.
struct RankReady {
  bool has_tokenizer = false;
  bool has_chat_template = false;
  std::optional<std::string> inexact;  ///< For the user: which ranks round differently from the leader.
  std::vector<std::string> notes;      ///< For the user: the model's generation settings that are not applied.
};

/// From a rank of a trial that has gone well.
struct TrialReport {
  int rank = 0;
  DeviceRates device;  ///< Only from the first rank on a GPU.
  LinkRates gather;
  int kernel_checks = 0;
  std::vector<std::string> failed_checks;
};

/// The leader has encoded a prompt, and has room for more.
struct RequestAccepted {
  RequestId request = 0;
};

/// What a rank says once it is ready. A follower has only traces to report.
using RankReport = std::variant<RequestAccepted, PrefillProgress, PromptScored, TokenGenerated, SequenceFinished,
                                RequestFailed, DeviceSpeed, StepTraced>;

}  // namespace lockstep
