#include "engine/inference/model/blocks/mlp_and_experts.h"

#include <algorithm>
#include <cmath>
#include <iterator>

namespace lockstep {
namespace {

constexpr MlpSites kDenseSites{SiteKind::DenseHidden, SiteKind::DenseOutput};

class MlpAndExpertsBlock final : public Block {
 public:
  MlpAndExpertsBlock(const MlpAndExpertsSpec& spec, const BlockMemory& memory)
      : mlp_(spec.mlp, kDenseSites, memory),
        experts_(spec.experts, memory),
        mlp_output_norm_(memory.norm("mlp_output_norm", spec.mlp_output_norm)),
        router_norm_(memory.norm("router_norm", spec.router_norm)),
        experts_input_norm_(memory.norm("experts_input_norm", spec.experts_input_norm)),
        experts_output_norm_(memory.norm("experts_output_norm", spec.experts_output_norm)),
        sum_(memory.buffer("branch_sum")) {}

  void forward(const Step& step) const override {
    const MatrixView sum = sum_.first_rows(step.rows);
    Step branch = step;
    branch.residual = {.hidden = sum, .update_norm = &mlp_output_norm_, .restarts = true};
    mlp_.forward(branch);

    step.ops.normalize(step.input, step.hidden, router_norm_);
    experts_.route(step);
    step.ops.normalize(step.input, step.hidden, experts_input_norm_);
    branch.residual = {.hidden = sum, .update_norm = &experts_output_norm_};
    experts_.forward(branch);

    step.ops.add_update(sum, step.residual);
  }

 private:
  Mlp mlp_;
  Experts experts_;
  Norm mlp_output_norm_;
  Norm router_norm_;
  Norm experts_input_norm_;
  Norm experts_output_norm_;
  MatrixView sum_;
};

}  // namespace

void check(const MlpAndExpertsSpec& spec) {
  check(spec.mlp);
  check(spec.experts);
}

std::vector<StoredModule*> matrices_of(MlpAndExpertsSpec& spec) {
  std::vector<StoredModule*> modules = matrices_of(spec.mlp);
  std::ranges::copy(matrices_of(spec.experts), std::back_inserter(modules));
  return modules;
}

void lay_out(const MlpAndExpertsSpec& spec, const BlockContext& context, BlockLayout& layout) {
  const int hidden = context.hidden_size;
  Mlp::declare(spec.mlp, kDenseSites, context, layout);
  Experts::declare(spec.experts, context, layout);
  layout.add_norm("mlp_output_norm", spec.mlp_output_norm, hidden);
  layout.add_norm("router_norm", spec.router_norm, hidden, 1 / std::sqrt(static_cast<float>(hidden)));
  layout.add_norm("experts_input_norm", spec.experts_input_norm, hidden);
  layout.add_norm("experts_output_norm", spec.experts_output_norm, hidden);
  layout.buffers.push_back({"branch_sum", DType::Float32, context.capacity.step_tokens, hidden});
  layout.is_rowwise = true;
  layout.make = [&spec](const BlockMemory& memory) { return std::make_unique<MlpAndExpertsBlock>(spec, memory); };
}

}  // namespace lockstep
