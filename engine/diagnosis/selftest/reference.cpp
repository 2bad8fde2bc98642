#include "engine/diagnosis/selftest/reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

namespace lockstep::selftest {
namespace {

// The error of a float32 sum, relative to the sum of its terms' magnitudes. It allows for tensor cores, which
// truncate, and is still well below the share of one term.
double sum_error(int terms) { return 0x1p-23 * (4 + std::sqrt(terms) / 2); }

Bounded dot(const float* a, const float* b, int count) {
  double sum = 0;
  double magnitude = 0;
  for (int i = 0; i < count; ++i) {
    const double term = double{a[i]} * b[i];
    sum += term;
    magnitude += std::abs(term);
  }
  return {sum, magnitude * sum_error(count)};
}

Bounded affine(const Values& in, int row, const Values& weight, const Values& scale, const Values& bias, int output) {
  Bounded product = dot(&in.at(row, 0), &weight.at(output, 0), in.columns);
  if (scale.rows > 0) {
    product = {product.value * scale.at(0, output),
               (product.error + 0x1p-24 * std::abs(product.value)) * scale.at(0, output)};
  }
  const double value = product.value + (bias.rows > 0 ? bias.at(0, output) : 0);
  return {value, product.error + 0x1p-23 * std::abs(value)};
}

Bounded activate(Bounded input, Activation activation) {
  const double x = input.value;
  const auto times = [&](double share) {
    constexpr double kSteepestSlope = 1.13;
    return Bounded{x * share, kSteepestSlope * input.error + 0x1p-21 * std::abs(x)};
  };
  const double positive = std::max(x, 0.0);
  switch (activation) {
    case Activation::None:
      break;
    case Activation::Relu:
      return {positive, input.error};
    case Activation::ReluSquared:
      return {positive * positive, (2 * positive + input.error) * input.error + 0x1p-23 * positive * positive};
    case Activation::Silu:
      return times(sigmoid(x));
    case Activation::QuickGelu:
    case Activation::ClampedSwiglu:
      return times(sigmoid(1.702 * x));
    case Activation::GeluTanh:
      return times((1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2);
    case Activation::Gelu:
      return times(std::erfc(-x / std::numbers::sqrt2) / 2);
  }
  return input;
}

Values head_of(const Values& qkv, int index, int size) { return qkv.sub_columns(Range{index, index + 1}.scaled(size)); }

Values rotated(const Values& head, const Values& rope, bool neighbours) {
  Values result = head;
  const int pairs = rope.columns / 2;
  for (int position = 0; position < head.rows; ++position) {
    for (int i = 0; i < pairs; ++i) {
      const int low = neighbours ? 2 * i : i;
      const int high = neighbours ? 2 * i + 1 : pairs + i;
      const double cosine = rope.at(position, i);
      const double sine = rope.at(position, pairs + i);
      result.at(position, low) = static_cast<float>(head.at(position, low) * cosine - head.at(position, high) * sine);
      result.at(position, high) = static_cast<float>(head.at(position, high) * cosine + head.at(position, low) * sine);
    }
  }
  return result;
}

void attend_one(const float* query, const Values& keys, const Values& values, Range visible, double scale, double sink,
                DType type, Bounded* out) {
  const int length = visible.size();
  std::vector<double> weights(length);
  double score_error = 0;
  for (int position = 0; position < length; ++position) {
    const Bounded score = dot(query, &keys.at(visible.begin + position, 0), keys.columns);
    weights[position] = score.value * scale;
    score_error = std::max(score_error, score.error * scale + 0x1p-21 * (1 + std::abs(weights[position])));
  }
  const double highest = std::ranges::max(weights);
  double total = std::exp(sink - highest);
  for (double& weight : weights) total += weight = std::exp(weight - highest);

  // A back end may round the weights to the job's type, in which the smallest then underflow.
  const double relative_error = 2 * score_error + 2 * unit_roundoff(type) + 2 * sum_error(length);
  const double underflow = type == DType::Float16 ? 0x1p-25 : 0;
  for (int position = 0; position < length; ++position) {
    const double weight = weights[position] / total;
    const double error = weight * relative_error + underflow;
    const float* value = &values.at(visible.begin + position, 0);
    for (int i = 0; i < values.columns; ++i) {
      out[i].value += weight * value[i];
      out[i].error += error * std::abs(value[i]);
    }
  }
}

}  // namespace

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

Reference linear_reference(const Values& in, const Layer& layer) {
  Reference result{layer.weight.rows};
  for (int row = 0; row < in.rows; ++row) {
    for (int output = 0; output < result.columns; ++output) {
      Bounded value = affine(in, row, layer.weight, layer.scale, layer.bias, output);
      if (layer.gate.rows == 0) {
        result.elements.push_back(activate(value, layer.activation));
        continue;
      }
      Bounded gate = affine(in, row, layer.gate, layer.gate_scale, layer.gate_bias, output);
      if (layer.activation == Activation::ClampedSwiglu) {
        gate.value = std::min<double>(gate.value, kSwigluLimit);
        value = {std::clamp<double>(value.value, -kSwigluLimit, kSwigluLimit) + 1, value.error + 0x1p-21};
      }
      gate = activate(gate, layer.activation);
      result.elements.push_back({gate.value * value.value, gate.error * (std::abs(value.value) + value.error) +
                                                               value.error * std::abs(gate.value)});
    }
  }
  return result;
}

Reference normalize_reference(const Values& hidden, NormKind kind, float epsilon, const Values& weight,
                              const Values& bias) {
  Reference result{hidden.columns};
  for (int row = 0; row < hidden.rows; ++row) {
    const std::span<const float> values(&hidden.at(row, 0), hidden.columns);
    double mean = 0;
    double mean_magnitude = 0;
    for (const double x : kind == NormKind::Layer ? values : values.first(0)) {
      mean += x / hidden.columns;
      mean_magnitude += std::abs(x) / hidden.columns;
    }
    double variance = 0;
    for (const double x : values) variance += (x - mean) * (x - mean) / hidden.columns;
    for (int column = 0; column < hidden.columns; ++column) {
      const double factor = weight.at(0, column) / std::sqrt(variance + epsilon);
      const double shift = bias.rows > 0 ? bias.at(0, column) : 0;
      const double magnitude = (std::abs(values[column]) + mean_magnitude) * std::abs(factor) + std::abs(shift);
      result.elements.push_back({(values[column] - mean) * factor + shift, 0x1p-19 * magnitude});
    }
  }
  return result;
}

Values rounded_to_fp8(Values head) {
  for (int row = 0; row < head.rows; ++row) {
    const std::span<float> elements(&head.at(row, 0), head.columns);
    int scale_exponent = -15;
    for (const float element : elements) {
      while (std::abs(element) > std::ldexp(448.0, scale_exponent)) ++scale_exponent;
    }
    for (float& element : elements) {
      const double spacing = std::ldexp(1.0, std::max(std::ilogb(element), scale_exponent - 6) - 3);
      element = static_cast<float>(std::nearbyint(element / spacing) * spacing);
    }
  }
  return head;
}

Reference attention_reference(const Values& qkv, const Attention& attention, const Values& rope, DType type,
                              const Values& sinks) {
  const int size = attention.head_size;
  const int heads = attention.query_heads.size();
  Reference result{heads * size, std::vector<Bounded>(static_cast<size_t>(qkv.rows) * heads * size)};
  const auto cached = [&](const Values& head) {
    return attention.fp8_cache ? rounded_to_fp8(head) : head.rounded(type);
  };
  for (int head = 0; head < heads; ++head) {
    const int key_head = heads + (attention.query_heads.begin + head) / attention.group_size - attention.kv_heads.begin;
    const Values queries = rotated(head_of(qkv, head, size), rope, attention.interleaved).rounded(type);
    const Values keys = cached(rotated(head_of(qkv, key_head, size), rope, attention.interleaved));
    const Values values = cached(head_of(qkv, key_head + attention.kv_heads.size(), size));
    for (int row = 0; row < qkv.rows; ++row) {
      attend_one(&queries.at(row, 0), keys, values,
                 {attention.window > 0 ? std::max(0, row + 1 - attention.window) : 0, row + 1}, attention.scale,
                 sinks.rows > 0 ? sinks.at(0, head) : -INFINITY, type,
                 &result.elements[row * result.columns + head * size]);
    }
  }
  return result;
}

}  // namespace lockstep::selftest
