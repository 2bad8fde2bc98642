#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/api/device.h"
#include "engine/api/drill.h"
#include "engine/api/quantised_rows.h"
#include "engine/api/topology.h"
#include "engine/diagnosis/recorder/recorder.h"
#include "engine/inference/backend/communicator.h"
#include "engine/inference/backend/links.h"
#include "engine/inference/backend/logits.h"
#include "engine/inference/backend/sampler.h"

namespace lockstep {

/// The largest work that a rank will be given, from which a back end sizes its own buffers before the first step.
struct WorkLimits {
  DType type = DType::Float32;
  int rows = 0;       ///< Tokens in a step; at least `sequences`.
  int sequences = 0;  ///< Chunks in a step, and rows of logits.
  int context = 0;
  int query_heads = 0;  ///< This rank's.
  int head_size = 0;
  int vocabulary = 0;         ///< The whole vocabulary.
  int64_t gemm_elements = 0;  ///< The most of rows × padded outputs in one band of a linear(), a gate's counted too.
  bool quantised_weights = false;
  int gemm_inputs = 0;      ///< The most inputs of one linear().
  int expert_columns = 0;   ///< The most inputs and outputs of one expert_linear(), both padded.
  int64_t stage_bytes = 0;  ///< Of a step's hidden state on its way between stages.

  /// Raises the limits that depend on the model to those of one more block.
  void include(const WorkLimits& block) {
    query_heads = std::max(query_heads, block.query_heads);
    head_size = std::max(head_size, block.head_size);
    gemm_elements = std::max(gemm_elements, block.gemm_elements);
    quantised_weights |= block.quantised_weights;
    gemm_inputs = std::max(gemm_inputs, block.gemm_inputs);
    expert_columns = std::max(expert_columns, block.expert_columns);
  }
};

struct BackendSetup {
  Topology topology;
  DeviceInfo device;
  WorkLimits limits;
  bool shares_device = false;  ///< Another rank of the job uses the same GPU.
  int threads = 1;             ///< For a CPU.
  std::string gather_key;      ///< If there is one, NCCL encrypts with it.
  std::optional<Drill> drill;  ///< Only ever this rank's.

  /// For benchmarks alone, and used by GPUs alone: what a step costs without marks and digests.
  bool skips_recording = false;
};

/// One rank's device. Used from one thread, except where noted.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Zeroed device memory, aligned to 256 bytes, that lives as long as the back end.
  virtual void* allocate(int64_t bytes) = 0;

  /// The same in pinned host memory, for Operations::fetch() or expert_linear(). upload() and fill_random() can write
  /// it.
  virtual void* allocate_host(int64_t bytes) = 0;

  /// Whether the device's memory is the host's RAM, so that the process's own buffers count against the plan.
  virtual bool uses_host_memory() const { return false; }

  /// Copies from and to host memory, and waits. Several threads may upload at once. Within a step that has no bucket,
  /// download() sees the results of the calls so far.
  virtual void upload(void* target, const void* source, int64_t bytes) = 0;
  virtual void download(void* target, const void* source, int64_t bytes) = 0;

  /// Like upload(), but packs `rows` in the back end's own order, with Float scales and offsets rounded to the job's
  /// type. `target` is those rows of Weight::values, from a multiple of kTile. Its last tile is padded with weights of
  /// zero. Row scales are left to the caller.
  virtual void upload_packed(MatrixView target, const QuantisedRows& rows) = 0;

  /// Fills `out` with random_weight() of `key`, as the part of a larger tensor that starts at `first_row`.
  virtual void fill_random(MatrixView out, uint64_t key, int first_row, float centre, float spread) = 0;

  /// Between steps: a hash of memory from allocate() or allocate_host(), which the device itself reads. Both arguments
  /// are multiples of 16. Devices of one kind agree on it.
  virtual uint64_t hash(const void* memory, int64_t bytes) = 0;

  /// Announces a layer before the first step, with the most rows that it will get, so that the back end can choose
  /// and check its algorithms.
  virtual void prepare(const Linear& linear, int max_rows) = 0;

  /// The ranks of a job of several all call it, once, before the first step. `links` must outlast the last step. A GPU
  /// rank that has not joined leaves out its transfers, which shows what a step costs without them.
  virtual void join(Rendezvous& rendezvous, Links& links) = 0;

  /// Runs one step and waits for its end. `forward` must make the same calls for every batch of one bucket, since a
  /// back end may record them once and replay them. The step's collectives have been announced to the recorder.
  /// Throws PeerLost if a connection breaks.
  virtual void run(const Batch& batch, const std::function<void(Operations&, Communicator&)>& forward) = 0;

  /// Like run(), and also does `host_work`, which must leave the device alone. A GPU computes meanwhile.
  virtual void run_beside(const Batch& batch, const std::function<void(Operations&, Communicator&)>& forward,
                          const std::function<void()>& host_work) {
    host_work();
    run(batch, forward);
  }

  /// After a step that called Operations::reduce_logits: a summary for each live row.
  virtual std::vector<LogitSummary> logit_summaries() = 0;

  /// After a step: makes each choice from its row of the float32 `logits`, as choose_token() describes. Back ends may
  /// round probabilities differently, but a choice never depends on the others.
  virtual std::vector<ChosenToken> choose_tokens(MatrixView logits, std::span<const TokenChoice> choices) = 0;

  /// After a step: top_logits() of each of these rows of the float32 `logits`.
  virtual std::vector<std::vector<ChosenToken>> top_logits(MatrixView logits, std::span<const int> rows, int count) = 0;

  virtual DeviceSpeed measure_speed() = 0;
};

}  // namespace lockstep
