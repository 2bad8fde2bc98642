#include "engine/diagnosis/selftest/expert_checks.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "engine/diagnosis/selftest/bench.h"
#include "engine/diagnosis/selftest/quantised_values.h"
#include "engine/diagnosis/selftest/reference.h"

namespace lockstep::selftest {
namespace {

constexpr int kDecodeRows = 32;

struct Choice {
  int expert = 0;
  double weight = 0;
};

/// What a router has besides its logits. Each may have no rows.
struct RouterVectors {
  Values choice_bias;
  Values expert_scales;
};

std::vector<Choice> route_reference(const float* logits, const Routing& routing, const RouterVectors& vectors) {
  std::vector<Choice> choices;
  double total = 0;
  for (int expert = 0; expert < routing.routed; ++expert) {
    const double weight = routing.uses_sigmoid() ? sigmoid(logits[expert]) : std::exp(double{logits[expert]});
    choices.emplace_back(expert, weight);
    total += weight;
  }
  std::ranges::sort(choices, {}, [&](const Choice& choice) {
    const double bias = vectors.choice_bias.rows > 0 ? vectors.choice_bias.at(0, choice.expert) : 0;
    return std::pair(-(choice.weight + bias), choice.expert);
  });
  choices.resize(routing.chosen);
  if (routing.rule != RoutingRule::SoftmaxOfAll) {
    total =
        std::accumulate(choices.begin(), choices.end(), 0.0, [](double sum, Choice each) { return sum + each.weight; });
  }
  for (Choice& choice : choices) {
    if (routing.rule != RoutingRule::Sigmoid) choice.weight /= total;
    choice.weight *= routing.scale * (vectors.expert_scales.rows > 0 ? vectors.expert_scales.at(0, choice.expert) : 1);
  }
  if (routing.shared != SharedExpert::None) {
    choices.push_back({routing.routed, routing.shared == SharedExpert::Gated ? sigmoid(logits[routing.routed]) : 1});
  }
  return choices;
}

/// Few values, so that ties are common and no other two scores are close.
Values coarse(Values values) {
  for (float& value : values.elements) value = std::round(value * 4) / 4;
  return values;
}

Layer random_stack(const ExpertCase& shape, DType type, DeviceKind device) {
  const int rows = shape.routing.experts() * round_up(shape.outputs, kTile);
  const bool is_gated = shape.activation != Activation::None;
  const float spread = 10 / std::sqrt(static_cast<float>(shape.inputs));
  Layer layer = shape.format ? random_quantised_layer(shape.format, rows, shape.inputs, is_gated, type, device)
                             : Layer{random_values(rows, shape.inputs, 1, type, spread)};
  if (!is_gated) return layer;
  if (!shape.format) layer.gate = random_values(rows, shape.inputs, 2, type, spread);
  layer.bias = random_values(1, rows, 3, DType::Float32, 4);
  layer.gate_bias = random_values(1, rows, 4, DType::Float32, 4);
  layer.activation = shape.activation;
  return layer;
}

Layer outputs_of(const Layer& stack, Range outputs) {
  const auto rows = [&](const Values& all) { return all.rows > 0 ? all.sub_rows(outputs) : all; };
  const auto columns = [&](const Values& all) { return all.rows > 0 ? all.sub_columns(outputs) : all; };
  return {rows(stack.weight), columns(stack.bias),  rows(stack.gate),         columns(stack.gate_bias),
          stack.activation,   columns(stack.scale), columns(stack.gate_scale)};
}

class ExpertBench {
 public:
  struct Results {
    Values pairs;
    Values combined;
  };

  ExpertBench(const BackendMaker& make_backend, DeviceKind device, DType type, const ExpertCase& shape)
      : type_(type),
        device_(device),
        routing_(shape.routing),
        bench_(make_backend, {.type = type,
                              .rows = routing_.max_rows,
                              .sequences = kDecodeRows,
                              .context = routing_.max_rows,
                              .query_heads = 1,
                              .head_size = kTile,
                              .vocabulary = kTile}),
        stack_(random_stack(shape, type, device)),
        inputs_(random_values(routing_.max_rows, shape.inputs, 5, type)),
        logits_(coarse(random_values(routing_.max_rows, routing_.experts(), 6, DType::Float32, 3))) {
    Backend& backend = bench_.backend();
    if (routing_.uses_sigmoid())
      vectors_.choice_bias = coarse(random_values(1, routing_.routed, 7, DType::Float32, 0.3F));
    if (routing_.scale != 1) vectors_.expert_scales = random_values(1, routing_.routed, 8, DType::Float32, 0.5F, 1);
    if (vectors_.choice_bias.rows > 0) routing_.choice_bias = upload(backend, vectors_.choice_bias, DType::Float32);
    if (vectors_.expert_scales.rows > 0)
      routing_.expert_scales = upload(backend, vectors_.expert_scales, DType::Float32);
    routing_.memory = backend.allocate(routing_.bytes());
    layer_ = {
        upload(backend, stack_, {0, stack_.weight.rows}, type, /*max_rows=*/1), {0, routing_.experts()}, shape.outputs};
    device_inputs_ = upload(backend, inputs_, type);
    device_logits_ = upload(backend, logits_, DType::Float32);
    pairs_ = upload(backend, Values(routing_.max_rows * routing_.choices(), shape.outputs), type);
    combined_ = upload(backend, Values(routing_.max_rows, shape.outputs), type);
  }

  /// As a decode step if they fit one, and else as a prompt.
  Results run(Range rows) {
    Batch batch = prompt_of(rows.size());
    if (rows.size() <= kDecodeRows)
      batch = {.chunks = std::vector(rows.size(), prompt_of(1).chunks.front()),
               .bucket = bucket_for(rows.size(), kDecodeRows)};
    write_values(bench_.backend(), device_inputs_, inputs_.sub_rows(rows));
    write_values(bench_.backend(), device_logits_, logits_.sub_rows(rows));
    const MatrixView pairs = pairs_.first_rows(batch.rows() * routing_.choices());
    const MatrixView combined = combined_.first_rows(batch.rows());
    const Values all_pairs = bench_.run(batch, pairs, [&](Operations& ops) {
      ops.route(device_logits_.first_rows(combined.rows), routing_);
      ops.expert_linear(pairs, device_inputs_.first_rows(combined.rows), layer_, routing_);
      ops.combine_experts(combined, pairs, routing_);
    });
    return {all_pairs.sub_rows({0, rows.size() * routing_.choices()}),
            read_values(bench_.backend(), combined.first_rows(rows.size()))};
  }

  /// Of one row among the results for all.
  std::optional<std::string> find_errors_in(const Results& all, int row) const {
    Reference sums{layer_.outputs, std::vector<Bounded>(layer_.outputs)};
    const Values inputs = multiplied_inputs(inputs_.sub_rows({row, row + 1}), stack_, type_, device_);
    int pair = row * routing_.choices();
    for (const auto& [expert, weight] : route_reference(&logits_.at(row, 0), routing_, vectors_)) {
      const Layer layer = outputs_of(stack_, Range{0, layer_.outputs}.shifted(layer_.first_row(expert)));
      const Values result = all.pairs.sub_rows({pair, pair + 1});
      if (auto errors = find_errors(result, type_, linear_reference(inputs, layer))) return errors;
      for (int column = 0; Bounded & sum : sums.elements) {
        const double term = weight * result.at(0, column++);
        sum = {sum.value + term, sum.error + 0x1p-18 * std::abs(term)};
      }
      ++pair;
    }
    return find_errors(all.combined.sub_rows({row, row + 1}), type_, sums);
  }

 private:
  DType type_;
  DeviceKind device_;
  Routing routing_;
  Bench bench_;
  Layer stack_;
  Values inputs_;
  Values logits_;
  RouterVectors vectors_;
  ExpertLinear layer_;
  MatrixView device_inputs_;
  MatrixView device_logits_;
  MatrixView pairs_;
  MatrixView combined_;
};

}  // namespace

std::vector<ExpertCase> usual_expert_cases() {
  return {{{.routed = 8, .chosen = 2, .shared = SharedExpert::Gated, .max_rows = 150}, 328, 40, Activation::Silu},
          {{.routed = 5, .chosen = 2, .max_rows = 80}, 288, 24, Activation::ClampedSwiglu, kMxfp4Format}};
}

std::vector<Check> check_experts(const BackendMaker& make_backend, DeviceKind device, DType type,
                                 std::span<const ExpertCase> cases) {
  Findings right(type, "experts match the reference");
  Findings batches(type, "experts have the same bits in any batch");
  for (const ExpertCase& shape : cases) {
    const Routing& routing = shape.routing;
    const std::string name =
        fmt::format("{} of {} experts of {} × {}", routing.chosen, routing.routed, shape.outputs, shape.inputs);
    ExpertBench bench(make_backend, device, type, shape);
    const ExpertBench::Results all = bench.run({0, routing.max_rows});
    for (int row = 0; row < routing.max_rows; ++row) {
      right.note(bench.find_errors_in(all, row), fmt::format("{}, row {}", name, row));
    }
    for (const Range rows : {Range{5, 6}, Range{6, 7}, Range{1, 5}, Range{7, 10}, Range{9, 28}, Range{3, 70}}) {
      const ExpertBench::Results some = bench.run(rows);
      const std::string where = fmt::format("{}, rows {} to {}", name, rows.begin, rows.end - 1);
      batches.note(find_changed_bits(some.pairs, all.pairs.sub_rows(rows.scaled(routing.choices()))), where);
      batches.note(find_changed_bits(some.combined, all.combined.sub_rows(rows)), where);
    }
  }
  return {right.check(), batches.check()};
}

}  // namespace lockstep::selftest
