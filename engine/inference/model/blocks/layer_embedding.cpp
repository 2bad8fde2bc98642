#include "engine/inference/model/blocks/layer_embedding.h"

#include <numbers>

#include "engine/inference/model/blocks/block.h"

namespace lockstep {
namespace {

class LayerEmbeddingBlock final : public Block {
 public:
  LayerEmbeddingBlock(const LayerEmbeddingSpec& spec, int hidden_size, const BlockMemory& memory)
      : activation_(spec.activation),
        gate_(memory.linear("embedding_gate")),
        output_(memory.linear(kOutputRole)),
        embedding_(memory.buffer("embedded").sub_columns(spec.embeddings.columns_of(memory.layer(), hidden_size))),
        gates_(memory.buffer("embedding_gates")),
        mixed_(memory.buffer("embedding_mixed")),
        update_(memory.buffer("embedding_update")) {}

  void forward(const Step& step) const override {
    const MatrixView gates = gates_.first_rows(step.rows);
    const MatrixView mixed = mixed_.first_rows(step.rows);
    const MatrixView update = update_.first_rows(step.rows);
    gate_.forward(step.ops, gates, step.input);
    step.ops.finish_linear(mixed, {embedding_.first_rows(step.rows)}, {gates}, activation_);
    output_.forward(step.ops, update, mixed);
    step.ops.add_update(update, step.residual);
  }

 private:
  Activation activation_;
  LinearLayer gate_;
  LinearLayer output_;
  MatrixView embedding_;
  MatrixView gates_;
  MatrixView mixed_;
  MatrixView update_;
};

}  // namespace

std::vector<StoredModule*> matrices_of(LayerEmbeddingSpec& spec) { return {&spec.gate, &spec.output}; }

void lay_out(const LayerEmbeddingSpec& spec, const BlockContext& context, BlockLayout& layout) {
  const Capacity& capacity = context.capacity;
  const int hidden = context.hidden_size;
  const int size = spec.embeddings.size;
  layout.add_linear(context, {"embedding_gate", hidden, {{spec.gate, size, {0, size}}}});
  layout.add_linear(context, {.role = kOutputRole,
                              .inputs = size,
                              .pieces = {{spec.output, hidden, {0, hidden}}},
                              .factor = 1 / std::numbers::sqrt2_v<float>});
  layout.buffers.push_back(spec.embeddings.buffer(context));
  layout.buffers.push_back({"embedding_gates", DType::Float32, capacity.step_tokens, size});
  layout.buffers.push_back({"embedding_mixed", capacity.type, capacity.step_tokens, size});
  layout.buffers.push_back({"embedding_update", capacity.type, capacity.step_tokens, hidden});
  layout.make = [&spec, hidden](const BlockMemory& memory) {
    return std::make_unique<LayerEmbeddingBlock>(spec, hidden, memory);
  };
}

}  // namespace lockstep
