#include "engine/inference/model/blocks/linear_layer.h"

#include <utility>

#include "engine/inference/model/blocks/block.h"

namespace lockstep {

LinearLayer::LinearLayer(const LinearLayout& layout, const BlockMemory& memory, Activation activation)
    : max_rows_(layout.rows), activation_(activation) {
  for (int index = 0; const LinearRun& spec : layout.runs) {
    auto* scratch = static_cast<std::byte*>(memory.linear_scratch());
    const auto take = [&](DType type, int columns) {
      const BufferSpec buffer{.type = type, .rows = layout.rows, .columns = columns};
      return buffer.view(std::exchange(scratch, scratch + buffer.bytes()));
    };
    const auto projection = [&](std::string_view role) {
      const auto find = [&](TensorKind kind) { return memory.tensor({role, kind, index}); };
      Projection own{find(TensorKind::Weight), find(TensorKind::AdapterA), find(TensorKind::AdapterB)};
      own.terms.bias = find(TensorKind::Bias).values;
      if (spec.is_one_gemm) return own;
      own.terms.base = take(DType::Float32, spec.columns.size());
      if (own.adapter_a) {
        own.terms.adapter = take(DType::Float32, spec.columns.size());
        own.low_rank = take(own.adapter_a.values.type, own.adapter_a.outputs());
      }
      return own;
    };
    Run& run = runs_.emplace_back(spec.columns);
    run.value = projection(layout.role);
    if (layout.is_gated) run.gate = projection(kGateRole);
    if (spec.is_one_gemm) {
      run.fused = {run.value.weight, run.value.terms.bias, run.gate.weight, run.gate.terms.bias, activation};
    }
    ++index;
  }
  const auto is_one_gemm = [](const Run& run) { return run.fused.weight && !run.columns.empty(); };
  for (size_t next = 1; next < runs_.size(); ++next) {
    const bool are_siblings = is_one_gemm(runs_[next - 1]) && is_one_gemm(runs_[next]);
    runs_[next - 1].fused.precedes_sibling = runs_[next].fused.follows_sibling = are_siblings;
  }
}

void LinearLayer::prepare(Backend& backend) const {
  for (const Run& run : runs_) {
    if (run.fused.weight) {
      backend.prepare(run.fused, max_rows_);
      continue;
    }
    for (const Projection& projection : {run.value, run.gate}) {
      for (const Weight& weight : {projection.weight, projection.adapter_a, projection.adapter_b}) {
        if (weight) backend.prepare({weight}, max_rows_);
      }
    }
  }
}

void LinearLayer::forward(Operations& ops, MatrixView out, MatrixView in) const {
  for (const Run& run : runs_) {
    const MatrixView own = out.sub_columns(run.columns);
    if (run.fused.weight) {
      ops.linear(own, in, run.fused);
    } else if (!run.columns.empty()) {
      const LinearTerms value = run.value.compute(ops, in);
      ops.finish_linear(own, value, run.gate.weight ? run.gate.compute(ops, in) : LinearTerms{}, activation_);
    }
  }
}

LinearTerms LinearLayer::Projection::compute(Operations& ops, MatrixView in) const {
  const LinearTerms own{terms.base.first_rows(in.rows), terms.adapter.first_rows(in.rows), terms.bias};
  ops.linear(own.base, in, {weight});
  if (adapter_a) {
    ops.linear(low_rank.first_rows(in.rows), in, {adapter_a});
    ops.linear(own.adapter, low_rank.first_rows(in.rows), {adapter_b});
  }
  return own;
}

}  // namespace lockstep
