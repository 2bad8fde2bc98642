#include "engine/inference/model/blocks/draft_input.h"

#include "engine/inference/model/blocks/block.h"

namespace lockstep {
namespace {

class DraftInputBlock final : public Block {
 public:
  DraftInputBlock(const DraftInputSpec& spec, const BlockMemory& memory)
      : tokens_(memory.weight("tokens")),
        embedding_norm_(memory.norm("embedding_norm", spec.embedding_norm)),
        hidden_norm_(memory.norm("hidden_norm", spec.hidden_norm)),
        projection_(memory.linear("projection")),
        hidden_states_(memory.buffer("hidden_states")),
        joined_(memory.buffer("joined")) {}

  void forward(const Step& step) const override {
    const Range half{0, step.hidden.columns};
    const MatrixView joined = joined_.first_rows(step.rows);
    step.ops.embed(step.hidden, tokens_, {0, tokens_.outputs()}, 1);
    step.ops.normalize(joined.sub_columns(half), step.hidden, embedding_norm_);
    step.ops.normalize(joined.sub_columns(half.shifted(half.end)), hidden_states_.first_rows(step.rows), hidden_norm_);
    projection_.forward(step.ops, step.hidden, joined);
  }

 private:
  Weight tokens_;
  Norm embedding_norm_;
  Norm hidden_norm_;
  LinearLayer projection_;
  MatrixView hidden_states_;
  MatrixView joined_;
};

}  // namespace

void lay_out(const DraftInputSpec& spec, const BlockContext& context, BlockLayout& layout) {
  const int hidden = context.hidden_size;
  layout.add_norm("embedding_norm", spec.embedding_norm, hidden);
  layout.add_norm("hidden_norm", spec.hidden_norm, hidden);
  layout.add_linear(context.unquantised(), {"projection", 2 * hidden, {{spec.projection, hidden, {0, hidden}}}});
  layout.buffers.push_back(DraftInputSpec::hidden_states(hidden, context.capacity));
  layout.buffers.push_back({"joined", context.capacity.type, context.capacity.step_tokens, 2 * hidden});
  layout.make = [&spec](const BlockMemory& memory) { return std::make_unique<DraftInputBlock>(spec, memory); };
}

}  // namespace lockstep
