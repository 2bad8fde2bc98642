#include "engine/inference/model/blocks/mlp.h"

namespace lockstep {
namespace {

class MlpBlock final : public Block {
 public:
  MlpBlock(const MlpSpec& spec, const BlockMemory& memory) : mlp_(spec, {}, memory) {}
  void forward(const Step& step) const override { mlp_.forward(step); }

 private:
  Mlp mlp_;
};

}  // namespace

Mlp::Mlp(const MlpSpec& spec, MlpSites sites, const BlockMemory& memory)
    : up_(memory.linear("up", spec.activation)),
      down_(memory.linear(kOutputRole)),
      wide_(memory.collective(sites.hidden)),
      update_(memory.collective(sites.output)) {}

void Mlp::forward(const Step& step) const {
  up_.forward(step.ops, wide_.own_slot(step.rows), step.input);
  const MatrixView all_wide = step.gather(wide_, step.rows);

  down_.forward(step.ops, update_.own_slot(step.rows), all_wide);
  step.gather_and_add(update_);
}

void check(const MlpSpec& spec) { check_size("the MLP's size", spec.width, 1 << 19); }

std::vector<StoredModule*> matrices_of(MlpSpec& spec) {
  if (spec.gate) return {&*spec.gate, &spec.up, &spec.down};
  return {&spec.up, &spec.down};
}

void Mlp::declare(const MlpSpec& spec, MlpSites sites, const BlockContext& context, BlockLayout& layout) {
  const Range own = context.shard.own(spec.width, kTile);
  LinearSpec up{"up", context.hidden_size, {{spec.up, spec.width, own}}};
  if (spec.gate) up.gate = {*spec.gate, spec.width, own};
  layout.add_linear(context, up);
  layout.collectives.push_back({.site = sites.hidden,
                                .buffer = {"wide", context.capacity.type, context.capacity.step_tokens, spec.width},
                                .slices = context.shard.slices(spec.width, kTile),
                                .source = up.role});
  layout.add_output(context, spec.down, spec.width, sites.output);
}

void lay_out(const MlpSpec& spec, const BlockContext& context, BlockLayout& layout) {
  Mlp::declare(spec, {}, context, layout);
  layout.is_rowwise = true;
  layout.make = [&spec](const BlockMemory& memory) { return std::make_unique<MlpBlock>(spec, memory); };
}

}  // namespace lockstep
