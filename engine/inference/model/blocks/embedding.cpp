#include "engine/inference/model/blocks/embedding.h"

#include <utility>
#include <vector>

#include "engine/inference/model/blocks/block.h"

namespace lockstep {
namespace {

class EmbeddingBlock final : public Block {
 public:
  EmbeddingBlock(float scale, std::vector<Range> vocabularies, const BlockMemory& memory)
      : scale_(scale),
        vocabularies_(std::move(vocabularies)),
        tokens_(memory.weight("tokens")),
        positions_(memory.weight("positions").values),
        projection_(memory.linear("projection")),
        narrow_(memory.buffer("narrow")),
        candidates_(memory.collective(SiteKind::Embedding)) {}

  // Each rank looks up the tokens that it holds, and every rank then takes each row from its holder.
  void forward(const Step& step) const override {
    const MatrixView own = candidates_.own_slot(step.rows);
    const MatrixView looked_up = projection_ ? narrow_.first_rows(step.rows) : own;
    step.ops.embed(looked_up, tokens_, vocabularies_[candidates_.tp_rank], scale_);
    if (projection_) projection_.forward(step.ops, own, looked_up);
    step.comm.gather_and_select(candidates_.for_rows(step.rows), candidates_.site, vocabularies_, step.hidden);
    if (positions_) step.ops.add_positions(step.hidden, positions_);
  }

 private:
  float scale_;
  std::vector<Range> vocabularies_;
  Weight tokens_;
  MatrixView positions_;
  LinearLayer projection_;
  MatrixView narrow_;
  Collective candidates_;
};

}  // namespace

void check(const EmbeddingSpec& spec) {
  check_size("the embedding's size", spec.width, 1 << 17);
  check_size("the vocabulary's size", spec.vocabulary, 1 << 22);
}

BufferSpec narrow_buffer(const EmbeddingSpec& spec, const Capacity& capacity) {
  return {"narrow", capacity.type, capacity.step_tokens, spec.width};
}

std::vector<StoredModule*> matrices_of(EmbeddingSpec& spec) {
  if (spec.projection) return {&spec.tokens, &*spec.projection};
  return {&spec.tokens};
}

void lay_out(const EmbeddingSpec& spec, const BlockContext& context, BlockLayout& layout) {
  const Shard& shard = context.shard;
  const int hidden = context.hidden_size;
  layout.add_table(context, "tokens", spec.width, {spec.tokens, spec.vocabulary, shard.own(spec.vocabulary, kTile)});
  if (spec.positions) {
    const BlockContext unquantised{shard, context.capacity, hidden};
    layout.add_table(unquantised, "positions", hidden, {*spec.positions, spec.position_rows.end, spec.position_rows});
  }
  if (spec.projection) {
    // It is small, so every rank computes it whole rather than pass another collective.
    layout.add_linear(context, {"projection", spec.width, {{*spec.projection, hidden, {0, hidden}}}});
    layout.buffers.push_back(narrow_buffer(spec, context.capacity));
  }
  layout.collectives.push_back({.site = SiteKind::Embedding,
                                .buffer = {"candidates", context.capacity.type, context.capacity.step_tokens, hidden},
                                .slices = std::vector(shard.fractions.size(), Range{0, hidden}),
                                .is_kept = false});
  layout.make = [&spec, &shard](const BlockMemory& memory) {
    return std::make_unique<EmbeddingBlock>(spec.scale, shard.slices(spec.vocabulary, kTile), memory);
  };
}

}  // namespace lockstep
