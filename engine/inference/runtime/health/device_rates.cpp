#include "engine/inference/runtime/health/device_rates.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "engine/inference/model/weights/quantize.h"

namespace lockstep {
namespace {

constexpr DType kTimedType = DType::BFloat16;
constexpr int kTimedInputs = DeviceRates::kInputs;
constexpr int kTimedOutputs = 8192;
constexpr double kTimedWeights = double{kTimedInputs} * kTimedOutputs;

struct TimedSizes {
  int matrices;
  int rows;  ///< Enough to be bound by arithmetic. They divide kTimedOutputs.
};
constexpr TimedSizes kTimedOnGpu{8, 1024};
constexpr TimedSizes kTimedOnCpu{4, 64};

class GemmTimer {
 public:
  GemmTimer(Backend& backend, TimedSizes sizes)
      : backend_(backend),
        in_(matrix(sizes.rows, kTimedInputs)),
        out_(matrix(sizes.rows, kTimedOutputs)),
        weights_(matrix(sizes.matrices * kTimedOutputs, kTimedInputs)) {
    // Copying is much quicker than making up numbers, on a CPU.
    backend.fill_random(in_, 1, 0, 0, 1.0F / 64);
    std::vector<std::byte> numbers(in_.rows * in_.stride_bytes());
    backend.download(numbers.data(), in_.data, std::ssize(numbers));
    for (int row = 0; row < weights_.rows; row += in_.rows)
      backend.upload(weights_.row(row), numbers.data(), std::ssize(numbers));
    backend.prepare(layers_in({}).front(), sizes.rows);
  }

  /// As many as the memory holds. Small numbers of 16 bits are valid as codes and as scales too.
  std::vector<Linear> layers_in(QuantFormat format, int inputs = kTimedInputs) const {
    MatrixView values{weights_.data, kTimedType, kTimedOutputs, inputs, inputs};
    if (format) values.stride = quantised_row_bytes(format, kTimedType, inputs) / size_of(kTimedType);
    std::vector<Linear> layers;
    for (; values.row(values.rows) <= weights_.row(weights_.rows); values.data = values.row(values.rows)) {
      layers.push_back({.weight = {.values = values, .quantisation = format}});
    }
    return layers;
  }

  /// For each weight. A mean and not the best, so that a device that others use is taken for as slow as it is.
  double seconds_of(std::span<const Linear> layers, int rows) {
    using namespace std::chrono_literals;
    run_for(30ms, layers, rows);  // An idle GPU's clocks are low.
    return run_for(150ms, layers, rows);
  }

 private:
  MatrixView matrix(int rows, int columns) {
    return {backend_.allocate(int64_t{rows} * columns * size_of(kTimedType)), kTimedType, rows, columns, columns};
  }

  double run_for(std::chrono::duration<double> least, std::span<const Linear> layers, int rows) {
    const Batch batch{.step = -1,
                      .chunks = {{0, std::vector<TokenId>(rows), std::vector<int32_t>(ceil_div(rows, kPageTokens))}}};
    // A GPU is kept busy for long enough to hide a step's start and end.
    const int repeats = backend_.uses_host_memory() ? 1 : 16;
    const auto start = std::chrono::steady_clock::now();
    std::chrono::duration<double> time{};
    int64_t weights = 0;
    for (; time < least; time = std::chrono::steady_clock::now() - start) {
      backend_.run(batch, [&](Operations& ops, Communicator& /*comm*/) {
        for (int repeat = 0; repeat < repeats; ++repeat) {
          for (const Linear& layer : layers) {
            MatrixView in = in_.first_rows(rows);
            in.columns = layer.weight.inputs();
            ops.linear(out_.first_rows(rows), in, layer);
            weights += int64_t{kTimedOutputs} * in.columns;
          }
        }
      });
    }
    return time.count() / static_cast<double>(weights);
  }

  Backend& backend_;
  MatrixView in_;
  MatrixView out_;
  MatrixView weights_;
};

}  // namespace

WorkLimits limits_for_measuring() {
  return {.type = kTimedType,
          .rows = kTimedOnGpu.rows,
          .sequences = 1,
          .context = kTimedOnGpu.rows,
          .query_heads = 1,
          .head_size = kTile,
          .vocabulary = kTile,
          .gemm_elements = int64_t{kTimedOnGpu.rows} * kTimedOutputs,
          .gemm_inputs = kTimedInputs};
}

DeviceRates measure_rates(Backend& backend, int64_t free_bytes) {
  TimedSizes sizes = backend.uses_host_memory() ? kTimedOnCpu : kTimedOnGpu;
  const auto weight_bytes = static_cast<double>(size_of(kTimedType));
  const double matrix_bytes = kTimedWeights * weight_bytes;
  sizes.matrices =
      static_cast<int>(std::clamp<double>(static_cast<double>(free_bytes) / matrix_bytes, 1, sizes.matrices));
  GemmTimer timer(backend, sizes);
  const std::vector<Linear> layers = timer.layers_in({});
  const double reading = timer.seconds_of(layers, 1);
  const double quantised = timer.seconds_of(timer.layers_in(format_of(Quantisation::Int4)), 1);
  const double narrow = timer.seconds_of(timer.layers_in({}, DeviceRates::kFewInputs), 1);
  constexpr int kFewRows = DeviceRates::kFewRows;
  const double few = timer.seconds_of(std::span(layers).first(1), kFewRows);
  const double many = timer.seconds_of(std::span(layers).first(1), sizes.rows);
  // What the planner's gemm_seconds() takes for arithmetic, within what noise could make of it.
  const double arithmetic = backend.uses_host_memory() ? (many - few) * sizes.rows / (sizes.rows - kFewRows)
                                                       : std::sqrt(std::max(many * many - reading * reading, 0.0));
  return {weight_bytes / reading, 1 / quantised, sizes.rows / std::max(arithmetic, many / 2), kFewRows / few,
          weight_bytes / narrow};
}

}  // namespace lockstep
