#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "engine/inference/model/blocks/block.h"
#include "engine/inference/model/layout.h"

namespace lockstep {

/// A rank's buffers for the activations of one step, at their largest.
class Workspace {
 public:
  /// Lays the buffers out from `memory`, which may be null to learn bytes().
  Workspace(const ShardLayout& layout, void* memory);

  int64_t bytes() const { return bytes_; }

  /// See Step.
  MatrixView hidden() const { return hidden_; }
  MatrixView input() const { return input_; }

  /// On the last stage: the same for the tokens that get logits.
  MatrixView last_hidden() const { return last_hidden_; }
  MatrixView last_input() const { return last_input_; }

  /// For Communicator::send() and receive(). Null if there is one stage.
  void* stage_transfer() const { return stage_transfer_; }

  /// BlockLayout::linear_scratch_bytes, for any one block.
  void* linear_scratch() const { return linear_scratch_; }

  /// For what a block of the layout has declared.
  MatrixView buffer(const BufferSpec& spec) const;
  Collective collective(const CollectiveSpec& spec, int layer) const;

  /// Fills the buffers that are constants.
  void upload_constants(Backend& backend) const;

 private:
  void* take(int64_t bytes);
  MatrixView take(const BufferSpec& spec);
  void add(const CollectiveSpec& spec, int tp_rank);

  std::byte* memory_;
  int64_t bytes_ = 0;
  MatrixView hidden_;
  MatrixView input_;
  MatrixView last_hidden_;
  MatrixView last_input_;
  void* stage_transfer_ = nullptr;
  void* linear_scratch_ = nullptr;
  std::vector<std::pair<BufferSpec, MatrixView>> buffers_;
  std::vector<std::pair<BufferSpec, Collective>> collectives_;
};

}  // namespace lockstep
