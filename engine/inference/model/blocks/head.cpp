#include "engine/inference/model/blocks/head.h"

#include <stdexcept>

#include "engine/inference/model/blocks/block.h"

namespace lockstep {
namespace {

class HeadBlock final : public Block {
 public:
  HeadBlock(float soft_cap, const BlockMemory& memory)
      : soft_cap_(soft_cap),
        projection_(memory.linear("projection")),
        head_(memory.linear("head")),
        narrow_(memory.buffer("narrow")),
        logits_(memory.collective(SiteKind::Logits)) {}

  void forward(const Step& step) const override {
    const int rows = step.rows;
    MatrixView input = step.input;
    if (projection_) {
      projection_.forward(step.ops, narrow_.first_rows(rows), input);
      input = narrow_.first_rows(rows);
    }
    head_.forward(step.ops, logits_.own_slot(rows), input);
    if (soft_cap_ > 0) step.ops.soft_cap(logits_.own_slot(rows), soft_cap_);
    const MatrixView all_logits =
        step.comm.gather_to_first(logits_.for_rows(rows, step.of_logits), logits_.site, logits_.whole.first_rows(rows));
    if (all_logits) step.ops.reduce_logits(all_logits);
  }

 private:
  float soft_cap_;
  LinearLayer projection_;
  LinearLayer head_;
  MatrixView narrow_;
  Collective logits_;
};

}  // namespace

std::vector<StoredModule*> matrices_of(HeadSpec& spec) {
  if (spec.projection) return {&*spec.projection, &spec.module};
  return {&spec.module};
}

void lay_out(const HeadSpec& spec, const EmbeddingSpec& embedding, const BlockContext& context, BlockLayout& layout) {
  const Shard& shard = context.shard;
  const int rows = context.capacity.sequences;
  const int width = embedding.width;
  const int vocabulary = embedding.vocabulary;

  if (spec.logit_scale != 1 && !spec.norm) throw std::logic_error("A head without a norm cannot scale its logits.");
  layout.residual.norm = spec.norm;
  if (spec.norm) layout.add_norm(kNormRole, *spec.norm, context.hidden_size, spec.logit_scale);
  if (spec.projection) {
    layout.add_linear(context, {.role = "projection",
                                .inputs = context.hidden_size,
                                .pieces = {{*spec.projection, width, {0, width}}},
                                .rows = rows});
    layout.buffers.push_back(narrow_buffer(embedding, context.capacity));
  }
  StoredModule module = spec.module;
  if (spec.tied) module.format = embedding.tokens.format;
  TensorSpec& weight = layout.add_linear(
      context,
      {.role = "head", .inputs = width, .pieces = {{module, vocabulary, shard.own(vocabulary, kTile)}}, .rows = rows});
  if (spec.tied) {
    weight.pieces.front().module = embedding.tokens;
    weight.is_tied = shard.layers.begin == 0;
  }
  if (spec.module.has_bias) layout.tensors.back().factor = spec.logit_scale;
  layout.collectives.push_back({.site = SiteKind::Logits,
                                .buffer = {"logits", DType::Float32, rows, vocabulary},
                                .slices = shard.slices(vocabulary, kTile),
                                .source = "head",
                                .kind = CollectiveKind::Gather});
  layout.is_rowwise = true;
  layout.make = [&spec](const BlockMemory& memory) { return std::make_unique<HeadBlock>(spec.soft_cap, memory); };
}

}  // namespace lockstep
