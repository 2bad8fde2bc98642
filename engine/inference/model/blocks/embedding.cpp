#include "engine/inference/model/blocks/embedding.h"

#include <cmath>
#include <utility>
#include <vector>

#include "engine/inference/model/blocks/block.h"

namespace lockstep {
namespace {

float rounded_to(DType type, float value) {
  uint32_t bits = 0;
  convert(&value, DType::Float32, &bits, type, 1);
  convert(&bits, type, &value, DType::Float32, 1);
  return value;
}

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

/// The same with LayerEmbeddings, whose rows are gathered along with the ordinary ones.
class LayerEmbeddingsBlock final : public Block {
 public:
  LayerEmbeddingsBlock(const LayerEmbeddings& spec, float scale, std::vector<Range> vocabularies,
                       const BlockMemory& memory)
      : spec_(spec),
        scale_(scale),
        vocabularies_(std::move(vocabularies)),
        tokens_(memory.weight("tokens")),
        layer_tokens_(memory.weight("layer_tokens")),
        projection_(memory.linear("layer_projection")),
        norm_(memory.norm("layer_norm", spec.norm)),
        embedded_(memory.buffer("embedded")),
        projected_(memory.buffer("projected")),
        candidates_(memory.collective(SiteKind::Embedding)) {}

  void forward(const Step& step) const override {
    const Range ordinary{0, step.hidden.columns};
    const Range of_layers{spec_.columns_of(0, ordinary.end).begin, embedded_.columns};
    const Range vocabulary = vocabularies_[candidates_.tp_rank];
    const MatrixView own = candidates_.own_slot(step.rows);
    const MatrixView embedded = embedded_.first_rows(step.rows);
    const float layer_scale = rounded_to(own.type, std::sqrt(static_cast<float>(spec_.size)));
    step.ops.embed(own.sub_columns(ordinary), tokens_, vocabulary, scale_);
    step.ops.embed(own.sub_columns(of_layers), layer_tokens_, vocabulary, layer_scale);
    step.comm.gather_and_select(candidates_.for_rows(step.rows), candidates_.site, vocabularies_, embedded);
    step.ops.copy(step.hidden, embedded.sub_columns(ordinary));

    const MatrixView projected = projected_.first_rows(step.rows);
    step.ops.copy(step.input, step.hidden);
    projection_.forward(step.ops, projected, step.input);
    for (int layer = 0; layer < spec_.layers; ++layer) {
      step.ops.add_update(
          projected.sub_columns(Range{layer, layer + 1}.scaled(spec_.size)),
          {.hidden = embedded.sub_columns(spec_.columns_of(layer, ordinary.end)), .update_norm = &norm_});
    }
  }

 private:
  LayerEmbeddings spec_;
  float scale_;
  std::vector<Range> vocabularies_;
  Weight tokens_;
  Weight layer_tokens_;
  LinearLayer projection_;
  Norm norm_;
  MatrixView embedded_;
  MatrixView projected_;
  Collective candidates_;
};

void lay_out(const LayerEmbeddings& spec, int vocabulary, const BlockContext& context, BlockLayout& layout) {
  const int width = spec.width();
  layout.add_table(context, "layer_tokens", width, {spec.tokens, vocabulary, context.shard.own(vocabulary, kTile)});
  layout.add_linear(context, {.role = "layer_projection",
                              .inputs = context.hidden_size,
                              .pieces = {{spec.projection, width, {0, width}}},
                              .factor = 1 / std::sqrt(static_cast<float>(context.hidden_size))});
  layout.add_norm("layer_norm", spec.norm, spec.size);
  layout.buffers.push_back(spec.buffer(context));
  layout.buffers.push_back({"projected", DType::Float32, context.capacity.step_tokens, width});
}

}  // namespace

Range LayerEmbeddings::columns_of(int layer, int hidden_size) const {
  return Range{layer, layer + 1}.scaled(size).shifted(round_up(hidden_size, kTile));
}

BufferSpec LayerEmbeddings::buffer(const BlockContext& context) const {
  return {"embedded", DType::Float32, context.capacity.step_tokens, columns_of(layers - 1, context.hidden_size).end};
}

void check(const EmbeddingSpec& spec) {
  check_size("the embedding's size", spec.width, 1 << 17);
  check_size("the vocabulary's size", spec.vocabulary, 1 << 22);
  if (spec.for_layers) check_size("the size of a layer's embedding", spec.for_layers->size, 1 << 10);
}

BufferSpec narrow_buffer(const EmbeddingSpec& spec, const Capacity& capacity) {
  return {"narrow", capacity.type, capacity.step_tokens, spec.width};
}

std::vector<StoredModule*> matrices_of(EmbeddingSpec& spec) {
  if (spec.for_layers) return {&spec.tokens, &spec.for_layers->tokens, &spec.for_layers->projection};
  if (spec.for_draft) return {&spec.tokens, &spec.for_draft->projection};
  if (spec.projection) return {&spec.tokens, &*spec.projection};
  return {&spec.tokens};
}

void lay_out(const EmbeddingSpec& spec, const BlockContext& context, BlockLayout& layout) {
  const Shard& shard = context.shard;
  const int hidden = context.hidden_size;
  layout.add_table(context, "tokens", spec.width, {spec.tokens, spec.vocabulary, shard.own(spec.vocabulary, kTile)});
  if (spec.for_draft) return lay_out(*spec.for_draft, context, layout);
  if (spec.positions) {
    layout.add_table(context.unquantised(), "positions", hidden,
                     {*spec.positions, spec.position_rows.end, spec.position_rows});
  }
  if (spec.projection) {
    // It is small, so every rank computes it whole rather than pass another collective.
    layout.add_linear(context, {"projection", spec.width, {{*spec.projection, hidden, {0, hidden}}}});
    layout.buffers.push_back(narrow_buffer(spec, context.capacity));
  }
  if (spec.for_layers) lay_out(*spec.for_layers, spec.vocabulary, context, layout);
  const int width = spec.for_layers ? spec.for_layers->buffer(context).columns : hidden;
  layout.collectives.push_back({.site = SiteKind::Embedding,
                                .buffer = {"candidates", context.capacity.type, context.capacity.step_tokens, width},
                                .slices = std::vector(shard.fractions.size(), Range{0, width}),
                                .is_kept = false,
                                .source = "tokens"});
  const float scale = spec.rounds_scale ? rounded_to(context.capacity.type, spec.scale) : spec.scale;
  layout.make = [&spec, &shard, scale](const BlockMemory& memory) -> std::unique_ptr<Block> {
    const std::vector<Range> vocabularies = shard.slices(spec.vocabulary, kTile);
    if (spec.for_layers) return std::make_unique<LayerEmbeddingsBlock>(*spec.for_layers, scale, vocabularies, memory);
    return std::make_unique<EmbeddingBlock>(scale, vocabularies, memory);
  };
}

}  // namespace lockstep
