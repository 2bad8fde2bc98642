// Times the GEMMs of Llama-3.1-8B's 32 layers in bfloat16 and in each quantised layout, for several row counts. It
// prints a line of JSON for each layout, with the milliseconds by rows.

#include <algorithm>
#include <array>
#include <chrono>
#include <map>

#include <fmt/core.h>
#include <fmt/ranges.h>

#include "engine/diagnosis/selftest/quantised_values.h"
#include "tests/support/device.h"
#include "tests/support/repeating_weight.h"

namespace lockstep {
namespace {

constexpr DType kType = DType::BFloat16;
constexpr int kHidden = 4096;
constexpr int kWide = 14336;
constexpr int kLayers = 32;
constexpr std::array kRowCounts{1, 8, 16, 32, 64, 128, 256, 512, 2048};
constexpr int kMostRows = kRowCounts.back();

/// The GEMMs of a layer, whose weights are too large for L2 to keep from one layer to the next.
class Gemms {
 public:
  explicit Gemms(const QuantFormat& format)
      : backend_(test::make_test_backend({.limits = {.type = kType,
                                                     .rows = kMostRows,
                                                     .sequences = kMostRows,
                                                     .context = kPageTokens,
                                                     .gemm_elements = int64_t{kMostRows} * 2 * kWide,
                                                     .quantised_weights = true,
                                                     .gemm_inputs = kWide}},
                                         recorder_)) {
    const auto weight = [&](int outputs, int inputs) {
      return format ? test::repeating_weight(*backend_, format, outputs, inputs, kType, 1)
                    : Weight{random_matrix(kType, outputs, inputs)};
    };
    add(DType::Float32, {weight(6144, kHidden)});
    add(kType, {weight(kHidden, kHidden)});
    add(kType, {.weight = weight(kWide, kHidden), .gate = weight(kWide, kHidden), .activation = Activation::Silu});
    add(kType, {weight(kHidden, kWide)});
  }

  /// The median of some replays.
  double milliseconds(int rows) {
    const Batch batch{.chunks = {{0, {0}, {0}}}, .bucket = rows};
    std::array<double, 5> times{};
    for (double& time : times) {
      const auto start = std::chrono::steady_clock::now();
      recorder_.announce({});
      backend_->run(batch, [&](Operations& ops, Communicator& /*comm*/) {
        for (int layer = 0; layer < kLayers; ++layer) {
          for (const auto& [out, in, linear] : gemms_) ops.linear(out.first_rows(rows), in.first_rows(rows), linear);
        }
      });
      time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

 private:
  struct Gemm {
    MatrixView out;
    MatrixView in;
    Linear linear;
  };

  MatrixView random_matrix(DType type, int rows, int columns) {
    const MatrixView matrix{backend_->allocate(int64_t{rows} * columns * size_of(type)), type, rows, columns, columns};
    backend_->fill_random(matrix, 1, 0, 0, 1);
    return matrix;
  }

  void add(DType out_type, const Linear& linear) {
    backend_->prepare(linear, kMostRows);
    gemms_.push_back({random_matrix(out_type, kMostRows, linear.weight.outputs()),
                      random_matrix(kType, kMostRows, linear.weight.inputs()), linear});
  }

  Recorder recorder_;
  std::unique_ptr<Backend> backend_;
  std::vector<Gemm> gemms_;
};

void report(const QuantFormat& format) {
  Gemms gemms(format);
  std::vector<std::string> times;
  for (const int rows : kRowCounts) times.push_back(fmt::format(R"("{}": {:.2f})", rows, gemms.milliseconds(rows)));
  fmt::print("{{\"layout\": \"{}\", \"ms\": {{{}}}}}\n", format ? selftest::name_of(format) : "bfloat16",
             fmt::join(times, ", "));
}

}  // namespace
}  // namespace lockstep

int main() {
  using namespace lockstep;
  report({});
  // Layouts that differ only in their groups and offsets share a kernel, so the largest stands for them.
  std::map<std::pair<Code, GroupScale>, QuantFormat> largest;
  for (const QuantFormat& format : selftest::all_layouts()) {
    QuantFormat& known = largest.try_emplace({format.code, format.scale}, format).first->second;
    if (chunk_scale_bytes(format, kType) > chunk_scale_bytes(known, kType)) known = format;
  }
  for (const auto& [kernel, format] : largest) {
    report(format);
  }
}
