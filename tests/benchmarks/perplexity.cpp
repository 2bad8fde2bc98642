// Measures a model's perplexity on a text, with its own weights and with 8-bit ones, and fails if it rises by 1% or
// more. It runs on the device that LOCKSTEP_TEST_DEVICE names.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <numeric>
#include <thread>

#include <fmt/core.h>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/inference/model/description.h"
#include "engine/inference/text/tokenizer.h"
#include "engine/os/files.h"
#include "tests/inference/model/whole_model.h"

namespace lockstep {
namespace {

/// The text is cut into windows that each start afresh. A window's first token is given, not predicted.
constexpr int kWindowTokens = 512;
constexpr int kWindows = 40;
constexpr int kStepTokens = 256;
constexpr double kAllowedRise = 0.01;

double perplexity(const std::filesystem::path& folder, DType type, bool int8, const std::vector<TokenId>& tokens) {
  test::WholeModel model(folder, {.type = type,
                                  .int8_weights = int8,
                                  .context = kWindowTokens,
                                  .step_tokens = kStepTokens,
                                  .threads = static_cast<int>(std::thread::hardware_concurrency())});
  double sum = 0;
  for (int window = 0; window < kWindows; ++window) {
    const auto first = tokens.begin() + window * kWindowTokens;
    const std::vector<double> logprobs = model.logprobs({first, first + kWindowTokens + 1});
    sum = std::accumulate(logprobs.begin(), logprobs.end(), sum);
  }
  return std::exp(-sum / (kWindows * kWindowTokens));
}

bool compare(const std::filesystem::path& folder, const std::filesystem::path& text) {
  const DType type = describe_model(folder, WeightSource::Checkpoint).stored_type.value_or(DType::Float32);
  const std::vector<TokenId> tokens = Tokenizer(folder).encode(read_file(text), SpecialTokens::Without);
  const std::string count = format_count(kWindows * kWindowTokens);
  if (std::ssize(tokens) <= kWindows * kWindowTokens) {
    throw bad_input("{} has {} tokens, and more than {} are needed.", text.string(), tokens.size(), count);
  }
  const double plain = perplexity(folder, type, false, tokens);
  const double int8 = perplexity(folder, type, true, tokens);
  const double rise = int8 / plain - 1;
  fmt::print("Perplexity over {} tokens: {:.3f} in {}, {:.3f} with int8 weights, {:+.2f}%\n", count, plain,
             to_string(type), int8, 100 * rise);
  return rise < kAllowedRise;
}

}  // namespace
}  // namespace lockstep

int main(int count, char** arguments) try {
  if (count != 3) throw lockstep::bad_input("Usage: perplexity MODEL_FOLDER TEXT_FILE");
  return lockstep::compare(arguments[1], arguments[2]) ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
