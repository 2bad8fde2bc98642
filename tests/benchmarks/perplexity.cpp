// Measures a model's perplexity on a text as it is, with each --weights and with an 8-bit KV cache, and fails if int8
// weights raise it by 1% or more. It runs on the device that LOCKSTEP_TEST_DEVICE names.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <numeric>
#include <thread>

#include <fmt/core.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"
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

double perplexity(const std::filesystem::path& folder, test::WholeModelOptions options,
                  const std::vector<TokenId>& tokens) {
  options.context = kWindowTokens;
  options.step_tokens = kStepTokens;
  options.threads = static_cast<int>(std::thread::hardware_concurrency());
  test::WholeModel model(folder, options);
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
  const double plain = perplexity(folder, {.type = type}, tokens);
  fmt::print("Perplexity over {} tokens: {:.3f} in {}\n", count, plain, to_string(type));
  const auto rise_with = [&](std::string_view what, const test::WholeModelOptions& options) {
    const double own = perplexity(folder, options, tokens);
    fmt::print("With {}: {:.3f}, {:+.2f}%\n", what, own, 100 * (own / plain - 1));
    return own / plain - 1;
  };
  const double int8_rise = rise_with("int8 weights", {.type = type, .quantisation = Quantisation::Int8});
  rise_with("fp8 weights", {.type = type, .quantisation = Quantisation::Fp8});
  rise_with("int4 weights", {.type = type, .quantisation = Quantisation::Int4});
  rise_with("an fp8 KV cache", {.type = type, .fp8_cache = true});
  return int8_rise < kAllowedRise;
}

/// The method of llama-perplexity: windows of 512 tokens that start with any BOS, of which the second half is scored.
void score_second_halves(const std::filesystem::path& model, const std::filesystem::path& text, int windows) {
  const Tokenizer tokenizer(model);
  const std::vector<TokenId> bos = tokenizer.encode("", SpecialTokens::With);
  const std::vector<TokenId> tokens = tokenizer.encode(read_file(text), SpecialTokens::With);
  if (windows < 1 || windows > std::ssize(tokens) / kWindowTokens) {
    throw bad_input("{} has room for 1 to {} windows.", text.string(), tokens.size() / kWindowTokens);
  }
  for (const DType type : {DType::BFloat16, DType::Float16}) {
    test::WholeModel whole(model, {.type = type,
                                   .context = kWindowTokens,
                                   .step_tokens = kStepTokens,
                                   .threads = static_cast<int>(std::thread::hardware_concurrency())});
    std::vector<double> scored;
    for (auto first = tokens.begin(); first < tokens.begin() + windows * kWindowTokens; first += kWindowTokens) {
      std::vector<TokenId> window(first, first + kWindowTokens);
      std::ranges::copy(bos, window.begin());
      const std::vector<double> logprobs = whole.logprobs(window);
      scored.insert(scored.end(), logprobs.begin() + kWindowTokens / 2, logprobs.end());
    }
    const double mean = std::accumulate(scored.begin(), scored.end(), 0.0) / static_cast<double>(scored.size());
    fmt::print("Perplexity over {} tokens: {:.4f} in {}\n", scored.size(), std::exp(-mean), to_string(type));
  }
}

}  // namespace
}  // namespace lockstep

int main(int count, char** arguments) try {
  if (count == 5 && std::string_view(arguments[3]) == "--chunks") {
    lockstep::score_second_halves(arguments[1], arguments[2], lockstep::parse_digits(arguments[4]).value_or(0));
    return 0;
  }
  if (count != 3) throw lockstep::bad_input("Usage: perplexity MODEL TEXT_FILE [--chunks N]");
  return lockstep::compare(arguments[1], arguments[2]) ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
