#include "engine/inference/model/blocks/experts.h"

#include "engine/base/error.h"

namespace lockstep {
namespace {

class ExpertsBlock final : public Block {
 public:
  ExpertsBlock(const ExpertsSpec& spec, const BlockMemory& memory) : experts_(spec, memory) {}

  void forward(const Step& step) const override {
    experts_.route(step);
    experts_.forward(step);
  }

 private:
  Experts experts_;
};

Routing routing_of(const ExpertsSpec& spec, int max_rows) {
  const SharedExpert shared = !spec.shared       ? SharedExpert::None
                              : spec.shared_gate ? SharedExpert::Gated
                                                 : SharedExpert::Plain;
  return {.routed = spec.count(),
          .chosen = spec.chosen,
          .shared = shared,
          .rule = spec.rule,
          .scale = spec.scale,
          .max_rows = max_rows};
}

/// The experts that lie in one stack, for each stack. One launch serves all of a stack, which needs one format.
std::vector<std::vector<ExpertModules>> stacks_of(const ExpertsSpec& spec) {
  if (!spec.shared) return {{spec.routed}};
  const bool are_alike =
      spec.shared->up.format == spec.routed.up.format && spec.shared->down.format == spec.routed.down.format;
  if (are_alike) return {{spec.routed, *spec.shared}};
  return {{spec.routed}, {*spec.shared}};
}

}  // namespace

ExpertModules ExpertModules::counted(int experts) const {
  ExpertModules all = *this;
  all.gate.experts = all.up.experts = all.down.experts = experts;
  return all;
}

void check(const ExpertsSpec& spec) {
  check_size("the number of experts", spec.count(), kMaxExperts);
  check_size("the number of experts for each token", spec.chosen, std::min(spec.count(), kMaxChoices - 1));
  check_size("an expert's size", spec.width, 1 << 15);
}

std::vector<StoredModule*> matrices_of(ExpertsSpec& spec) {
  std::vector<StoredModule*> modules{&spec.router, &spec.routed.gate, &spec.routed.up, &spec.routed.down};
  if (spec.shared) modules.insert(modules.end(), {&spec.shared->gate, &spec.shared->up, &spec.shared->down});
  if (spec.shared_gate) modules.push_back(&*spec.shared_gate);
  return modules;
}

void Experts::declare(const ExpertsSpec& spec, const BlockContext& context, BlockLayout& layout) {
  const Capacity& capacity = context.capacity;
  const Routing routing = routing_of(spec, capacity.step_tokens);
  const int hidden = context.hidden_size;
  const Range all{0, spec.count()};

  LinearSpec router{"router", hidden, {{spec.router, all.end, all}}};
  if (spec.shared_gate) router.pieces.push_back({*spec.shared_gate, 1, {0, 1}});
  layout.add_linear(context.unquantised(), router);
  if (spec.choice_bias) layout.add_vector("choice_bias", {{*spec.choice_bias, all.end, all}});
  if (spec.expert_scales) layout.add_vector("expert_scales", {{*spec.expert_scales, all.end, all}});

  const Range own_width = context.shard.own(spec.width, kTile);
  const Range own_hidden = context.shard.own(hidden, kTile);
  for (int run = 0; const std::vector<ExpertModules>& stack : stacks_of(spec)) {
    std::vector<TensorPiece> gates;
    std::vector<TensorPiece> ups;
    std::vector<TensorPiece> downs;
    for (const auto& [gate, up, down] : stack) {
      if (gate.format != up.format) {
        throw bad_input("The checkpoint quantises {} and {} differently. Lockstep needs one format for both.",
                        expert_name(gate.name, 0), expert_name(up.name, 0));
      }
      gates.push_back({gate, spec.width, own_width});
      ups.push_back({up, spec.width, own_width});
      downs.push_back({down, hidden, own_hidden});
    }
    int64_t bytes_of_one = layout.add_stack(context, {.role = "expert_gate", .run = run}, hidden, gates, 1);
    bytes_of_one += layout.add_stack(context, {.role = "expert_up", .run = run}, hidden, ups, 1);
    bytes_of_one +=
        layout.add_stack(context, {.role = "expert_down", .run = run}, spec.width, downs, context.update_scale);
    const bool has_routed = run++ == 0;
    if (has_routed) layout.reads.expert_bytes = spec.count() * bytes_of_one;
    layout.decode_bytes += (std::ssize(stack) + (has_routed ? spec.chosen - 1 : 0)) * bytes_of_one;
  }
  layout.reads.expert_share = static_cast<double>(spec.chosen) / spec.count();

  const int pairs = capacity.step_tokens * routing.choices();
  layout.buffers.push_back({"router_logits", DType::Float32, capacity.step_tokens, count_outputs(router.pieces)});
  layout.buffers.push_back({"routing", DType::Float32, 1, static_cast<int>(routing.bytes() / sizeof(float))});
  layout.buffers.push_back({"expert_results", capacity.type, pairs, own_hidden.size()});
  layout.collectives.push_back({.site = SiteKind::MlpHidden,
                                .buffer = {"expert_wide", capacity.type, pairs, spec.width},
                                .slices = context.shard.slices(spec.width, kTile),
                                .token_rows = routing.choices(),
                                .source = "expert_up"});
  layout.add_update(context, SiteKind::MlpOutput, "expert_down");
}

void lay_out(const ExpertsSpec& spec, const BlockContext& context, BlockLayout& layout) {
  Experts::declare(spec, context, layout);
  layout.is_rowwise = true;
  layout.make = [&spec](const BlockMemory& memory) { return std::make_unique<ExpertsBlock>(spec, memory); };
}

Experts::Experts(const ExpertsSpec& spec, const BlockMemory& memory)
    : router_(memory.linear("router")),
      logits_(memory.buffer("router_logits")),
      routing_(routing_of(spec, logits_.rows)),
      results_(memory.buffer("expert_results")),
      wide_(memory.collective(SiteKind::MlpHidden)),
      update_(memory.collective(SiteKind::MlpOutput)) {
  routing_.choice_bias = memory.weight("choice_bias").values;
  routing_.expert_scales = memory.weight("expert_scales").values;
  routing_.memory = memory.buffer("routing").data;

  Range experts;
  for (int run = 0; const std::vector<ExpertModules>& stack : stacks_of(spec)) {
    const auto weight = [&](std::string_view role) { return memory.tensor({role, TensorKind::Weight, run}); };
    const auto bias = [&](std::string_view role) { return memory.tensor({role, TensorKind::Bias, run}).values; };
    experts.begin = experts.end;
    for (const ExpertModules& modules : stack) experts.end += modules.up.experts;
    up_.push_back(
        {{weight("expert_up"), bias("expert_up"), weight("expert_gate"), bias("expert_gate"), spec.activation},
         experts,
         wide_.own_slot(1).columns});
    down_.push_back({{weight("expert_down"), bias("expert_down")}, experts, results_.columns});
    ++run;
  }
}

void Experts::route(const Step& step) const {
  const MatrixView logits = logits_.first_rows(step.rows);
  router_.forward(step.ops, logits, step.input);
  step.ops.route(logits, routing_);
}

void Experts::forward(const Step& step) const {
  for (const ExpertLinear& up : up_) step.ops.expert_linear(wide_.own_slot(step.rows), step.input, up, routing_);
  const MatrixView all_wide = step.gather(wide_, step.rows);

  const MatrixView results = results_.first_rows(all_wide.rows);
  for (const ExpertLinear& down : down_) step.ops.expert_linear(results, all_wide, down, routing_);
  step.ops.combine_experts(update_.own_slot(step.rows), results, routing_);
  step.gather_and_add(update_);
}

}  // namespace lockstep
