#include "engine/inference/model/blocks/attention.h"

#include <cmath>

#include "engine/base/error.h"
#include "engine/inference/model/blocks/block.h"

namespace lockstep {
namespace {

Attention bind_heads(Attention heads, const AttentionSpec& spec, const BlockMemory& memory) {
  const double scale = spec.scale.value_or(1 / std::sqrt(static_cast<double>(spec.head_size)));
  heads.scale = static_cast<float>(spec.scale_by_layer ? scale / (memory.layer() + 1) : scale);
  heads.rope = memory.buffer("rope");
  heads.cache = memory.cache();
  heads.query_norm = memory.norm("query_norm", spec.query_norm);
  heads.key_norm = memory.norm("key_norm", spec.key_norm);
  heads.sinks = memory.weight("sinks").values;
  return heads;
}

class AttentionBlock final : public Block {
 public:
  AttentionBlock(const Attention& attention, Range gate_columns, const BlockMemory& memory)
      : attention_(attention),
        gate_columns_(gate_columns),
        to_qkv_(memory.linear("qkv")),
        output_(memory.linear(kOutputRole)),
        qkv_(memory.buffer("qkv")),
        heads_(memory.collective(SiteKind::AttentionHeads)),
        update_(memory.collective(SiteKind::AttentionOutput)) {}

  // Each operation fills this rank's slot, and a gather completes the tensor on every rank.
  void forward(const Step& step) const override {
    const MatrixView qkv = qkv_.first_rows(step.rows);
    to_qkv_.forward(step.ops, qkv, step.input);
    step.ops.attention(heads_.own_slot(step.rows), qkv, attention_);
    if (!gate_columns_.empty()) step.ops.apply_gate(heads_.own_slot(step.rows), qkv.sub_columns(gate_columns_));
    const MatrixView all_heads = step.gather(heads_, step.rows);

    output_.forward(step.ops, update_.own_slot(step.rows), all_heads);
    step.gather_and_add(update_);
  }

 private:
  Attention attention_;
  Range gate_columns_;  ///< Of `qkv_`.
  LinearLayer to_qkv_;
  LinearLayer output_;
  MatrixView qkv_;
  Collective heads_;
  Collective update_;
};

}  // namespace

void check(const AttentionSpec& spec) {
  check_size("the number of attention heads", spec.query_heads, 1 << 12);
  if (spec.query_heads % spec.kv_heads != 0) {
    throw bad_input("config.json has {} attention heads, which its {} key-value heads do not divide.", spec.query_heads,
                    spec.kv_heads);
  }
  if (spec.head_size < 2 || spec.head_size % 2 != 0 ||
      (spec.head_size > kMaxNarrowHeadSize && spec.head_size != kMaxHeadSize)) {
    throw bad_input("config.json gives a head size of {}. Lockstep supports even sizes up to {}, and {}.",
                    spec.head_size, kMaxNarrowHeadSize, kMaxHeadSize);
  }
}

std::vector<StoredModule*> matrices_of(AttentionSpec& spec) {
  if (spec.borrows_cache) return {&spec.query, &spec.output};
  if (spec.gate) return {&spec.query, &spec.key, &spec.value, &*spec.gate, &spec.output};
  return {&spec.query, &spec.key, &spec.value, &spec.output};
}

void lay_out(const AttentionSpec& spec, const BlockContext& context, BlockLayout& layout) {
  const Capacity& capacity = context.capacity;
  const int size = spec.head_size;
  const int width = spec.query_heads * size;
  const int group_size = spec.query_heads / spec.kv_heads;

  // A rank holds all the KV heads that its query heads read, so neighbours may both hold one.
  const Range queries = context.shard.own(spec.query_heads, 1);
  const Range kv_heads = groups_of(queries, group_size);

  LinearSpec to_qkv{"qkv", context.hidden_size, {{spec.query, width, queries.scaled(size)}}};
  for (const StoredModule& module : {spec.key, spec.value}) {
    if (spec.borrows_cache) {
      layout.unused_modules.push_back(module.name);
    } else {
      to_qkv.pieces.push_back({module, spec.kv_heads * size, kv_heads.scaled(size)});
    }
  }
  const int first_gate = count_outputs(to_qkv.pieces);
  if (spec.gate) to_qkv.pieces.push_back({*spec.gate, width, queries.scaled(size)});
  const Range gate_columns{first_gate, count_outputs(to_qkv.pieces)};
  layout.add_linear(context, to_qkv);
  if (spec.query_norm) layout.add_norm("query_norm", *spec.query_norm, size);
  if (spec.key_norm && !spec.borrows_cache) layout.add_norm("key_norm", *spec.key_norm, size);
  if (spec.key_norm && spec.borrows_cache) layout.unused_modules.push_back(spec.key_norm->module.name);
  if (spec.sinks) layout.add_vector("sinks", {{*spec.sinks, spec.query_heads, queries}});
  layout.buffers.push_back({"qkv", DType::Float32, capacity.step_tokens, count_outputs(to_qkv.pieces)});
  if (spec.rope) layout.buffers.push_back({"rope", DType::Float32, capacity.context, spec.rope->size, spec.rope});
  layout.collectives.push_back({.site = SiteKind::AttentionHeads,
                                .buffer = {"heads", capacity.type, capacity.step_tokens, width},
                                .slices = context.shard.slices(width, size),
                                .unit = size,
                                .source = to_qkv.role});
  layout.add_output(context, spec.output, width, SiteKind::AttentionOutput);

  const int pages = capacity.window_pages(spec.window);
  const int64_t bytes_of_page = page_bytes(kv_heads.size(), size, capacity.type, capacity.fp8_cache);
  layout.cache_bytes = spec.borrows_cache ? 0 : pages * bytes_of_page;
  layout.window = spec.window;
  layout.borrows_cache = spec.borrows_cache;
  (spec.window > 0 ? layout.reads.window_token_bytes : layout.reads.token_bytes) = bytes_of_page / kPageTokens;
  layout.indivisible_parts = spec.query_heads;
  layout.work.query_heads = queries.size();
  layout.work.head_size = size;

  const Attention heads{.query_heads = queries,
                        .kv_heads = kv_heads,
                        .group_size = group_size,
                        .head_size = size,
                        .interleaved = spec.rope && spec.rope->interleaved,
                        .fp8_cache = capacity.fp8_cache,
                        .window = spec.window,
                        .normalizes_values = spec.normalizes_values && !spec.borrows_cache,
                        .has_window_pages = pages < capacity.pages(),
                        .only_reads_cache = spec.borrows_cache,
                        .query_growth = spec.query_growth,
                        .growth_period = spec.growth_period};
  layout.make = [heads, gate_columns, &spec](const BlockMemory& memory) {
    return std::make_unique<AttentionBlock>(bind_heads(heads, spec, memory), gate_columns, memory);
  };
}

}  // namespace lockstep
