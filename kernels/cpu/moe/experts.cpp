#include "kernels/cpu/moe/experts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "engine/base/exact_math.h"
#include "kernels/cpu/rows.h"

namespace lockstep::cpu {
namespace {

/// Routing::memory.
struct Routes {
  int max_rows;
  float* weights;  ///< For each pair.
  int* experts;
  int* counts;  ///< For each expert.
  int* lists;

  explicit Routes(const Routing& routing)
      : max_rows(routing.max_rows),
        weights(static_cast<float*>(routing.memory)),
        experts(static_cast<int*>(routing.memory) + int64_t{max_rows} * routing.choices()),
        counts(experts + int64_t{max_rows} * routing.choices()),
        lists(counts + routing.experts()) {}

  std::span<int> pairs_of(int expert) const {
    return {lists + int64_t{expert} * max_rows, lists + int64_t{expert} * max_rows + counts[expert]};
  }
};

float exponential(float x) { return std::isnan(x) ? x : static_cast<float>(exact::exp(std::max(x, -200.0F))); }

/// Fills one row's pairs.
void choose(const Kernels& kernels, const float* logits, const Routing& routing, std::span<int> experts,
            std::span<float> weights) {
  std::vector<float> scores(logits, logits + routing.routed);
  if (routing.uses_sigmoid()) kernels.sigmoid(scores.data(), routing.routed);
  const auto rank_of = [&](int expert) {
    const float score = routing.choice_bias ? scores[expert] + floats(routing.choice_bias, 0)[expert] : scores[expert];
    return std::pair(~routing_key(score), expert);
  };
  std::vector<int> order(routing.routed);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.begin() + routing.chosen, {}, rank_of);

  if (!routing.uses_sigmoid()) {
    const float highest = scores[order.front()];
    for (float& score : scores) score = exponential(score - highest);
  }
  float total = routing.rule == RoutingRule::SoftmaxOfAll ? std::accumulate(scores.begin(), scores.end(), 0.0F) : 0;
  for (int choice = 0; choice < routing.chosen && routing.rule != RoutingRule::SoftmaxOfAll; ++choice) {
    total += scores[order[choice]];
  }
  for (int choice = 0; choice < routing.chosen; ++choice) {
    const int expert = experts[choice] = order[choice];
    weights[choice] =
        routing.weight(scores[expert], total) * (routing.expert_scales ? floats(routing.expert_scales, 0)[expert] : 1);
  }

  if (routing.shared == SharedExpert::None) return;
  experts.back() = routing.routed;
  weights.back() = routing.shared == SharedExpert::Gated ? logits[routing.routed] : 1;
  if (routing.shared == SharedExpert::Gated) kernels.sigmoid(&weights.back(), 1);
}

Linear linear_of(const ExpertLinear& layer, int expert) {
  const Range rows = Range{0, layer.outputs}.shifted(layer.first_row(expert));
  const auto own = [&](const Weight& stack) {
    return stack ? Weight{stack.values.sub_rows(rows), stack.scales.sub_columns(rows), stack.quantisation} : stack;
  };
  const Linear& stack = layer.stack;
  return {own(stack.weight), stack.bias.sub_columns(rows), own(stack.gate), stack.gate_bias.sub_columns(rows),
          stack.activation};
}

}  // namespace

void ExpertRunner::route(MatrixView logits, const Routing& routing) const {
  const Routes routes(routing);
  const size_t choices = routing.choices();
  pool_.for_each(logits.rows, kInspectionCost * kInspectionCost * logits.rows * logits.columns,
                 [&](int row, int /*thread*/) {
                   choose(kernels_, floats(logits, row), routing, {routes.experts + row * choices, choices},
                          {routes.weights + row * choices, choices});
                 });
  std::fill_n(routes.counts, routing.experts(), 0);
  for (int pair = 0; pair < logits.rows * routing.choices(); ++pair) {
    ++routes.counts[routes.experts[pair]];
    routes.pairs_of(routes.experts[pair]).back() = pair;
  }
}

void ExpertRunner::linear(MatrixView out, MatrixView in, const ExpertLinear& layer, const Routing& routing) {
  if (layer.outputs == 0) return;
  const int pairs_per_row = out.rows / in.rows;
  MatrixView inputs{nullptr, in.type, routing.max_rows, in.columns, round_up(in.columns, kTile)};
  MatrixView outputs{nullptr, out.type, routing.max_rows, out.columns, round_up(out.columns, kTile)};
  const int64_t bytes = routing.max_rows * (inputs.stride_bytes() + outputs.stride_bytes());
  if (rows_.bytes() < bytes) rows_ = Block(bytes);
  inputs.data = rows_.data();
  outputs.data = inputs.row(inputs.rows);

  for (int expert = layer.experts.begin; expert < layer.experts.end; ++expert) {
    const std::span<const int> pairs = Routes(routing).pairs_of(expert);
    const auto count = static_cast<int>(pairs.size());
    if (count == 0) continue;
    for (int row = 0; row < count; ++row)
      std::copy_n(in.row(pairs[row] / pairs_per_row), inputs.stride_bytes(), inputs.row(row));
    gemm_.run(outputs.first_rows(count), inputs.first_rows(count), linear_of(layer, expert));
    for (int row = 0; row < count; ++row)
      std::copy_n(outputs.row(row), out.columns * size_of(out.type), out.row(pairs[row]));
  }
}

void ExpertRunner::combine(MatrixView out, MatrixView pairs, const Routing& routing) const {
  const Routes routes(routing);
  const int choices = routing.choices();
  pool_.for_each(out.rows, int64_t{out.rows} * choices * out.columns, [&](int row, int /*thread*/) {
    std::vector<float> sums(out.columns);
    std::vector<float> result(out.columns);
    for (int pair = row * choices; pair < (row + 1) * choices; ++pair) {
      kernels_.widen(pairs.row(pair), pairs.type, result.data(), out.columns);
      for (float& value : result) value *= routes.weights[pair];
      kernels_.add(result.data(), DType::Float32, sums.data(), out.columns);
    }
    kernels_.narrow(sums.data(), out.row(row), out.type, out.columns);
  });
}

}  // namespace lockstep::cpu
