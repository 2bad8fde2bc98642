#include "engine/diagnosis/selftest/delta_net_checks.h"

#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "engine/diagnosis/selftest/bench.h"
#include "engine/diagnosis/selftest/reference.h"

namespace lockstep::selftest {
namespace {

constexpr int kTextTokens = 70;
constexpr int kDraftBucket = 8;
constexpr int kSlots = 8;

using Vector = std::vector<double>;

double sum_of_squares(const Vector& vector) {
  return std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0);
}

/// A layer's vectors and one sequence's input, made up.
struct DeltaValues {
  explicit DeltaValues(const DeltaNet& layer)
      : in(random_values(kTextTokens, layer.first_decay() + layer.value_heads.size(), 1, DType::Float32, 2)),
        convolution(random_values(1, layer.channels() * kConvolutionTaps, 2, DType::Float32)),
        decay_logs(random_values(1, layer.value_heads.size(), 3, DType::Float32, 2, -2)),
        decay_biases(random_values(1, layer.value_heads.size(), 4, DType::Float32)),
        norm_weight(random_values(1, layer.value_size, 5, DType::Float32, 0.5F, 1)) {}

  Vector convolved(int token, int first_channel, int size) const {
    Vector result(size);
    for (int channel = first_channel; double& x : result) {
      for (int back = 0; back < kConvolutionTaps && back <= token; ++back) {
        x += double{convolution.at(0, (channel + 1) * kConvolutionTaps - 1 - back)} * in.at(token - back, channel);
      }
      x *= sigmoid(x);
      ++channel;
    }
    return result;
  }

  Vector unit_vector(int token, int first_channel, int size) const {
    Vector result = convolved(token, first_channel, size);
    const double length = std::sqrt(sum_of_squares(result) + kDeltaNormEpsilon);
    for (double& x : result) x /= length;
    return result;
  }

  Values in;
  Values convolution;
  Values decay_logs;
  Values decay_biases;
  Values norm_weight;
};

/// Takes a head's state, a vector for each value column, through one token. Returns what its query reads.
Vector advance_reference(const DeltaNet& layer, const DeltaValues& values, int head, int token,
                         std::vector<Vector>& state) {
  const int key_start = layer.key_head_of(head) * layer.key_size;
  const Vector query = values.unit_vector(token, key_start, layer.key_size);
  const Vector key = values.unit_vector(token, layer.first_key() + key_start, layer.key_size);
  Vector result = values.convolved(token, layer.first_value() + head * layer.value_size, layer.value_size);
  const double logit = double{values.in.at(token, layer.first_decay() + head)} + values.decay_biases.at(0, head);
  const double decay = std::exp(-std::exp(double{values.decay_logs.at(0, head)}) * std::log1p(std::exp(logit)));
  const double beta = sigmoid(values.in.at(token, layer.first_beta() + head));
  for (int column = 0; column < layer.value_size; ++column) {
    Vector& own = state[column];
    for (double& x : own) x *= decay;
    const double delta = beta * (result[column] - std::inner_product(own.begin(), own.end(), key.begin(), 0.0));
    for (int i = 0; i < layer.key_size; ++i) own[i] += key[i] * delta;
    result[column] = std::inner_product(own.begin(), own.end(), query.begin(), 0.0) / std::sqrt(layer.key_size);
  }
  return result;
}

Reference delta_net_reference(const DeltaNet& layer, const DeltaValues& values) {
  const int size = layer.value_size;
  Reference expected{layer.value_heads.size() * size};
  expected.elements.resize(static_cast<size_t>(kTextTokens) * expected.columns);
  for (int head = 0; head < layer.value_heads.size(); ++head) {
    std::vector<Vector> state(size, Vector(layer.key_size));
    for (int token = 0; token < kTextTokens; ++token) {
      const Vector result = advance_reference(layer, values, head, token, state);
      const double root_mean_square = std::sqrt(sum_of_squares(result) / size + layer.epsilon);
      for (int i = 0; i < size; ++i) {
        const double gate = values.in.at(token, layer.channels() + head * size + i);
        const double factor = values.norm_weight.at(0, i) * gate * sigmoid(gate) / root_mean_square;
        // The state's elements are of the order of 1, and each token rounds them.
        expected.elements[token * expected.columns + head * size + i] = {
            result[i] * factor, (0x1p-21 + 0x1p-17 * std::abs(result[i])) * std::abs(factor)};
      }
    }
  }
  return expected;
}

/// Some tokens of the one text, from a state and into some saves.
SequenceChunk chunk_of(Range tokens, int32_t state, std::vector<StateSave> saves) {
  return {.first_position = tokens.begin,
          .tokens = std::vector<TokenId>(tokens.size()),
          .pages = std::vector<int32_t>(ceil_div(tokens.end, kPageTokens)),
          .state = state,
          .saves = std::move(saves)};
}

/// Prompts of one, two and many tokens, a snapshot, decode steps, and drafts of which the last is not taken up.
std::vector<Batch> uneven_steps() {
  return {
      {.chunks = {chunk_of({0, 1}, kZeroState, {{1, 1}}), chunk_of({0, 37}, kZeroState, {{16, 2}, {37, 3}})}},
      {.chunks = {chunk_of({1, 3}, 1, {{3, 1}}), chunk_of({16, 19}, 2, {{17, 5}, {19, 4}})}},
      {.chunks = {chunk_of({37, 38}, 3, {{38, 3}}), chunk_of({3, 4}, 1, {{4, 1}}), chunk_of({16, 17}, 2, {{17, 6}})},
       .bucket = 4},
      {.chunks = {chunk_of({17, 18}, 5, {{18, 5}}), chunk_of({19, 20}, 4, {{20, 4}}), chunk_of({4, 5}, 1, {{5, 1}})},
       .bucket = 4},
      {.chunks = {chunk_of({38, 39}, 3, {{39, 3}}), chunk_of({39, 40}, 3, {{40, 6}}), chunk_of({40, 41}, 6, {{41, 7}}),
                  chunk_of({5, 6}, 1, {{6, 1}})},
       .bucket = kDraftBucket,
       .chained = true},
      {.chunks = {chunk_of({40, kTextTokens}, 6, {{kTextTokens, 6}}), chunk_of({39, 42}, 3, {{42, 3}})}}};
}

class DeltaBench {
 public:
  DeltaBench(const BackendMaker& make_backend, DType type, const DeltaNet& layer, const DeltaValues& values)
      : bench_(make_backend, {.type = type,
                              .rows = kTextTokens,
                              .sequences = kDraftBucket,
                              .context = kTextTokens,
                              .query_heads = 1,
                              .head_size = kTile,
                              .vocabulary = kTile}),
        layer_(layer),
        text_(values.in),
        in_(on_device(text_)),
        out_(upload(bench_.backend(), Values(kTextTokens, layer.value_heads.size() * layer.value_size), type)) {
    layer_.convolution = on_device(values.convolution);
    layer_.decay_logs = on_device(values.decay_logs);
    layer_.decay_biases = on_device(values.decay_biases);
    layer_.norm_weight = on_device(values.norm_weight);
    layer_.states =
        static_cast<float*>(on_device(Values(1, kSlots * static_cast<int>(layer.state_floats()), NAN)).data);
    layer_.scratch = on_device(Values(kTextTokens, layer.scratch_columns(), NAN));
  }

  Values run(const Batch& batch) {
    write_values(bench_.backend(), in_, rows_of(batch, text_));
    const MatrixView out = out_.first_rows(batch.rows());
    return bench_.run(batch, out, [&](Operations& ops) { ops.delta_net(out, in_.first_rows(out.rows), layer_); })
        .sub_rows({0, batch.live_rows()});
  }

 private:
  MatrixView on_device(const Values& values) { return upload(bench_.backend(), values, DType::Float32); }

  Bench bench_;
  DeltaNet layer_;
  const Values& text_;
  MatrixView in_;
  MatrixView out_;
};

}  // namespace

std::vector<Check> check_delta_net(const BackendMaker& make_backend, DType type, std::span<const DeltaNet> cases) {
  Findings right(type, "DeltaNet matches the reference");
  Findings batches(type, "DeltaNet has the same bits in chunks, batches, decode steps and drafts");
  for (const DeltaNet& layer : cases) {
    const std::string name = fmt::format("states of {} × {}", layer.key_size, layer.value_size);
    const DeltaValues values(layer);
    DeltaBench bench(make_backend, type, layer, values);
    const Values all = bench.run({.chunks = {chunk_of({0, kTextTokens}, kZeroState, {{kTextTokens, 0}})}});
    right.note(find_errors(all, type, delta_net_reference(layer, values)), name);
    for (int step = 0; const Batch& batch : uneven_steps()) {
      batches.note(find_changed_bits(bench.run(batch), rows_of(batch, all)), fmt::format("{}, step {}", name, step++));
    }
  }
  return {right.check(), batches.check()};
}

}  // namespace lockstep::selftest
