#include "kernels/cpu/recurrent/delta_net.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "engine/base/exact_math.h"
#include "kernels/cpu/rows.h"

namespace lockstep::cpu {
namespace {

constexpr int kEarlierTokens = kConvolutionTaps - 1;

void apply_silu(const Kernels& kernels, std::span<float> values) {
  std::array<float, kMaxDeltaValueSize> factors;
  std::ranges::copy(values, factors.begin());
  kernels.sigmoid(factors.data(), static_cast<int>(values.size()));
  std::ranges::transform(values, factors, values.begin(), std::multiplies());
}

float decay_of(float logit, float decay_log) {
  constexpr double kLinearAbove = 20;
  constexpr double kFarthest = 100;
  if (std::isnan(logit + decay_log)) return logit + decay_log;
  const auto exponential = [&](double x) { return exact::exp(std::clamp(x, -kFarthest, kFarthest)); };
  const double softplus = logit > kLinearAbove ? logit : exact::log(1 + exponential(logit));
  return static_cast<float>(exponential(-exponential(decay_log) * softplus));
}

/// One chunk of a step, with its rows of the input.
class ChunkRun {
 public:
  ChunkRun(const Kernels& kernels, const DeltaNet& layer, const SequenceChunk& chunk, MatrixView in)
      : kernels_(kernels), layer_(layer), chunk_(chunk), in_(in), earlier_(size_t{kEarlierTokens} * layer.channels()) {
    if (chunk.state != kZeroState) std::copy_n(layer.last_tokens(chunk.state), earlier_.size(), earlier_.begin());
  }

  /// Fills a row of the scratch.
  void prepare(int row) const {
    float* scratch = floats(layer_.scratch, row);
    const int size = layer_.key_size;
    for (int head = 0; head < layer_.key_heads.size(); ++head) {
      float* query = scratch + head * DeltaNet::kKeyHeadFloats;
      convolve_and_normalize(row, head * size, std::span(query, size), 1 / static_cast<float>(size));
      convolve_and_normalize(row, layer_.first_key() + head * size, std::span(query + kMaxDeltaKeySize, size),
                             1 / std::sqrt(static_cast<float>(size)));
    }
    for (int head = 0; head < layer_.value_heads.size(); ++head) {
      float* value = scratch + layer_.value_head_column(head);
      convolve(row, layer_.first_value() + head * layer_.value_size, std::span(value, layer_.value_size));
      float* gates = value + layer_.value_size;
      const float logit = floats(in_, row)[layer_.first_decay() + head] + floats(layer_.decay_biases, 0)[head];
      gates[0] = decay_of(logit, floats(layer_.decay_logs, 0)[head]);
      gates[1] = floats(in_, row)[layer_.first_beta() + head];
      kernels_.sigmoid(&gates[1], 1);
    }
  }

  /// Takes a value head through all rows. It works in the slot of the next save.
  void recur(int head, MatrixView out) const {
    const int64_t size = int64_t{layer_.key_size} * layer_.value_size;
    const float* before = chunk_.state != kZeroState ? layer_.matrices(chunk_.state) + head * size : nullptr;
    for (int row = 0; const StateSave& save : chunk_.saves) {
      float* state = layer_.matrices(save.slot) + head * size;
      if (before == nullptr) std::fill_n(state, size, 0.0F);
      if (before != nullptr && before != state) std::copy_n(before, size, state);
      for (; row < save.length - chunk_.first_position; ++row) advance(state, row, head, out);
      before = state;
    }
  }

  void save_last_tokens() const {
    for (const StateSave& save : chunk_.saves) {
      const int first = save.length - chunk_.first_position - kEarlierTokens;
      for (int token = 0; token < kEarlierTokens; ++token) {
        std::copy_n(channels_of(first + token), layer_.channels(),
                    layer_.last_tokens(save.slot) + token * layer_.channels());
      }
    }
  }

 private:
  /// A negative row lies before the chunk.
  const float* channels_of(int row) const {
    return row >= 0 ? floats(in_, row) : earlier_.data() + (row + kEarlierTokens) * layer_.channels();
  }

  void convolve(int row, int first_channel, std::span<float> out) const {
    const float* taps = floats(layer_.convolution, 0) + first_channel * kConvolutionTaps;
    std::ranges::fill(out, 0.0F);
    for (int tap = 0; tap < kConvolutionTaps; ++tap) {
      const float* channels = channels_of(row - kEarlierTokens + tap) + first_channel;
      for (size_t i = 0; i < out.size(); ++i) out[i] += taps[i * kConvolutionTaps + tap] * channels[i];
    }
    apply_silu(kernels_, out);
  }

  /// An RMS norm gives √size times the unit vector, which `factor` must allow for.
  void convolve_and_normalize(int row, int first_channel, std::span<float> out, float factor) const {
    convolve(row, first_channel, out);
    kernels_.normalize(out.data(), layer_.key_size,
                       {.epsilon = kDeltaNormEpsilon / static_cast<float>(layer_.key_size)}, out.data(),
                       DType::Float32);
    for (float& element : out) element *= factor;
  }

  void advance(float* state, int row, int head, MatrixView out) const {
    const int size = layer_.value_size;
    const float* query = floats(layer_.scratch, row) + layer_.key_head_of(head) * DeltaNet::kKeyHeadFloats;
    float* value = floats(layer_.scratch, row) + layer_.value_head_column(head);
    kernels_.delta_rule(state, {query, query + kMaxDeltaKeySize, value, value[size], value[size + 1]}, layer_.key_size,
                        size);

    kernels_.normalize(value, size, {NormKind::Rms, layer_.epsilon, layer_.norm_weight}, value, DType::Float32);
    std::array<float, kMaxDeltaValueSize> gate;
    std::copy_n(floats(in_, row) + layer_.channels() + head * size, size, gate.begin());
    apply_silu(kernels_, std::span(gate).first(size));
    for (int i = 0; i < size; ++i) value[i] *= gate[i];
    kernels_.narrow(value, out.row(row) + head * size * size_of(out.type), out.type, size);
  }

  const Kernels& kernels_;
  const DeltaNet& layer_;
  const SequenceChunk& chunk_;
  MatrixView in_;
  std::vector<float> earlier_;  ///< The channels of the tokens before the chunk.
};

}  // namespace

void run_delta_net(const Kernels& kernels, ThreadPool& pool, const Batch& batch, MatrixView out, MatrixView in,
                   const DeltaNet& layer) {
  if (layer.value_heads.empty()) return;
  Range rows;
  for (const SequenceChunk& chunk : batch.chunks) {
    rows = {rows.end, rows.end + static_cast<int>(chunk.tokens.size())};
    const ChunkRun run(kernels, layer, chunk, in.sub_rows(rows));
    pool.for_each(rows.size(), kInspectionCost * rows.size() * layer.channels(),
                  [&](int row, int /*thread*/) { run.prepare(row); });
    pool.for_each(layer.value_heads.size(), 2 * rows.size() * layer.matrix_floats(),
                  [&](int head, int /*thread*/) { run.recur(head, out.sub_rows(rows)); });
    run.save_last_tokens();
  }
}

}  // namespace lockstep::cpu
