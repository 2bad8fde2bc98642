#include "engine/inference/model/blocks/delta_net.h"

#include "engine/base/error.h"
#include "engine/inference/model/blocks/block.h"

namespace lockstep {
namespace {

/// A range that holds each of these numbers modulo `cycle`.
Range cycled(Range items, int cycle) {
  const Range once = items.shifted(-(items.begin / cycle * cycle));
  return once.end <= cycle ? once : Range{0, cycle};
}

DeltaNet bind_memory(DeltaNet heads, const BlockMemory& memory) {
  heads.convolution = memory.weight("convolution").values;
  heads.decay_logs = memory.weight("decay_logs").values;
  heads.decay_biases = memory.weight("decay_biases").values;
  heads.norm_weight = memory.weight("head_norm").values;
  heads.states = static_cast<float*>(memory.cache());
  heads.scratch = memory.buffer("delta_scratch");
  return heads;
}

class DeltaNetBlock final : public Block {
 public:
  DeltaNetBlock(const DeltaNet& layer, const BlockMemory& memory)
      : layer_(layer),
        input_(memory.linear("input")),
        output_(memory.linear(kOutputRole)),
        projected_(memory.buffer("delta_input")),
        heads_(memory.collective(SiteKind::AttentionHeads)),
        update_(memory.collective(SiteKind::AttentionOutput)) {}

  void forward(const Step& step) const override {
    const MatrixView projected = projected_.first_rows(step.rows);
    input_.forward(step.ops, projected, step.input);
    step.ops.delta_net(heads_.own_slot(step.rows), projected, layer_);
    const MatrixView all_heads = step.gather(heads_, step.rows);

    output_.forward(step.ops, update_.own_slot(step.rows), all_heads);
    step.gather_and_add(update_);
  }

 private:
  DeltaNet layer_;
  LinearLayer input_;
  LinearLayer output_;
  MatrixView projected_;
  Collective heads_;
  Collective update_;
};

}  // namespace

void check(const DeltaNetSpec& spec) {
  check_size("the number of linear attention's value heads", spec.value_heads, 1 << 10);
  check_size("linear attention's key size", spec.key_size, kMaxDeltaKeySize);
  check_size("linear attention's value size", spec.value_size, kMaxDeltaValueSize);
  if (spec.value_heads % spec.key_heads != 0) {
    throw bad_input("config.json gives linear attention {} value heads, which its {} key heads do not divide.",
                    spec.value_heads, spec.key_heads);
  }
  if (spec.key_size % 4 != 0 || spec.value_size % 4 != 0) {
    throw bad_input("config.json gives linear attention keys of {} and values of {}. Lockstep supports multiples of 4.",
                    spec.key_size, spec.value_size);
  }
}

std::vector<StoredModule*> matrices_of(DeltaNetSpec& spec) {
  return {&spec.query, &spec.key, &spec.value, &spec.gate, &spec.beta, &spec.decay, &spec.output};
}

void lay_out(const DeltaNetSpec& spec, const BlockContext& context, BlockLayout& layout) {
  const Capacity& capacity = context.capacity;
  const int group_size = spec.value_heads / spec.key_heads;
  const int key_width = spec.key_heads * spec.key_size;
  const int width = spec.value_heads * spec.value_size;

  // A rank holds all the key heads that its value heads read, so neighbours may both hold one.
  const Range heads = context.shard.own(spec.value_heads, 1);
  const Range key_heads = spec.cycles_key_heads ? cycled(heads, spec.key_heads) : groups_of(heads, group_size);
  const Range keys = key_heads.scaled(spec.key_size);
  const Range values = heads.scaled(spec.value_size);
  const DeltaNet layer{heads,
                       key_heads,
                       group_size,
                       spec.key_size,
                       spec.value_size,
                       spec.norm.epsilon,
                       spec.cycles_key_heads ? spec.key_heads : 0};

  LinearSpec input{"input",
                   context.hidden_size,
                   {{spec.query, key_width, keys},
                    {spec.key, key_width, keys},
                    {spec.value, width, values},
                    {spec.gate, width, values},
                    {spec.beta, spec.value_heads, heads},
                    {spec.decay, spec.value_heads, heads}}};
  // An error in these few rows would last for the rest of the sequence.
  for (TensorPiece& piece : std::span(input.pieces).last(2)) piece.module.keeps_type = true;
  layout.add_linear(context, input);
  std::vector<TensorPiece> taps;
  for (const Range channels : {keys, keys.shifted(key_width), values.shifted(2 * key_width)}) {
    taps.push_back({spec.convolution, (2 * key_width + width) * kConvolutionTaps, channels.scaled(kConvolutionTaps)});
  }
  layout.add_vector("convolution", taps);
  layout.add_vector("decay_logs", {{spec.decay_logs, spec.value_heads, heads}});
  layout.add_vector("decay_biases", {{spec.decay_biases, spec.value_heads, heads}});
  layout.add_norm("head_norm", spec.norm, spec.value_size);
  layout.buffers.push_back({"delta_input", DType::Float32, capacity.step_tokens, count_outputs(input.pieces)});
  layout.buffers.push_back({"delta_scratch", DType::Float32, capacity.step_tokens, layer.scratch_columns()});
  layout.collectives.push_back({.site = SiteKind::AttentionHeads,
                                .buffer = {"delta_heads", capacity.type, capacity.step_tokens, width},
                                .slices = context.shard.slices(width, spec.value_size),
                                .unit = spec.value_size,
                                .source = input.role});
  layout.add_output(context, spec.output, width, SiteKind::AttentionOutput);

  layout.reads.state_bytes = layer.state_floats() * size_of(DType::Float32);
  layout.cache_bytes = round_up(capacity.states() * layout.reads.state_bytes, kBufferAlignment);
  layout.indivisible_parts = spec.value_heads;
  layout.make = [layer](const BlockMemory& memory) {
    return std::make_unique<DeltaNetBlock>(bind_memory(layer, memory), memory);
  };
}

}  // namespace lockstep
