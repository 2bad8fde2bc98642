#pragma once

#include <optional>
#include <string_view>

#include "engine/inference/backend/communicator.h"
#include "engine/inference/model/blocks/linear_layer.h"

namespace lockstep {

/// A CollectiveSpec over a rank's memory.
struct Collective {
  Site site;
  GatherLayout layout;
  void* slots = nullptr;
  int tp_rank = 0;
  MatrixView whole;  ///< Where it is completed, if that needs a place of its own.
  CollectiveKind kind = CollectiveKind::AllGather;

  Gather for_rows(int rows, bool of_logits = false) const {
    return {&layout, slots, rows * layout.token_rows, tp_rank, of_logits};
  }
  MatrixView own_slot(int rows) const { return for_rows(rows).own_slot(); }
};

/// What a block works with in one step.
struct Step {
  const Batch& batch;
  Operations& ops;
  Communicator& comm;
  int rows = 0;
  MatrixView hidden;       ///< The residual stream, float32.
  MatrixView input;        ///< `hidden` after the block's norm, in the job's type.
  Residual residual;       ///< How the block's update joins `hidden`. It may overwrite `input`, for the next block.
  bool of_logits = false;  ///< Only the rows of the tokens that get logits are left.

  /// Completes an activation on every rank, once this one has filled its slot.
  MatrixView gather(const Collective& slices, int count) const {
    return comm.gather(slices.for_rows(count, of_logits), slices.site,
                       slices.whole.first_rows(count * slices.layout.token_rows));
  }

  /// Ends a block of a layer.
  void gather_and_add(const Collective& update) const {
    comm.gather_and_add(update.for_rows(rows, of_logits), update.site, residual);
  }
};

/// One rank's part of a block. It must make the same calls for every batch of one bucket.
class Block {
 public:
  virtual ~Block() = default;
  virtual void forward(const Step& step) const = 0;
};

/// The memory that a block was given for its BlockLayout. A module or a buffer that it did not declare is empty.
class BlockMemory {
 public:
  virtual ~BlockMemory() = default;

  /// 0 outside the layers.
  virtual int layer() const = 0;

  virtual Weight tensor(const TensorKey& key) const = 0;
  virtual MatrixView buffer(std::string_view name) const = 0;
  virtual Collective collective(SiteKind site) const = 0;
  virtual void* cache() const = 0;
  virtual void* linear_scratch() const = 0;
  virtual LinearLayer linear(std::string_view role, Activation activation) const = 0;

  LinearLayer linear(std::string_view role) const { return linear(role, Activation::None); }
  Weight weight(std::string_view role) const { return tensor({role}); }
  MatrixView bias(std::string_view role) const { return tensor({role, TensorKind::Bias}).values; }

  Norm norm(std::string_view role, const std::optional<NormSpec>& spec) const {
    return spec ? Norm{spec->kind, spec->epsilon, weight(role).values, bias(role)} : Norm{};
  }
};

}  // namespace lockstep
