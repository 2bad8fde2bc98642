#include "tests/support/families.h"

#include <cmath>
#include <numeric>

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/model/decoder.h"
#include "tests/support/device.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

/// The log-probability of each token after those before it, fed one at a time.
std::vector<double> forced_logprobs(const std::filesystem::path& folder, DType type,
                                    const std::vector<TokenId>& tokens) {
  const ModelConfig config = parse_model_config(read_file(folder / "config.json"));
  const Share share{.layers = {0, config.layers}, .members = split_evenly(config, 1)};
  const int length = static_cast<int>(tokens.size());
  const Capacity capacity{.type = type, .context = length, .kv_tokens = length, .sequences = 1, .step_tokens = 1};
  Recorder recorder;
  const auto backend = test::make_test_backend({.limits = work_limits(config, share, capacity)}, recorder);
  const Checkpoint checkpoint(folder);
  const Decoder decoder(config, share, capacity, Weights(config, type, share, &checkpoint, *backend, [](int64_t) {}),
                        *backend);

  std::vector<int32_t> pages(capacity.pages());
  std::iota(pages.begin(), pages.end(), 0);
  std::vector<double> logprobs;
  for (int position = 0; position + 1 < length; ++position) {
    const Batch batch{position, {{position, {tokens[position]}, pages}}, 1};
    recorder.announce(decoder.collectives(batch, 1));
    backend->run(batch, [&](Operations& ops, Communicator& comm) { decoder.forward(batch, ops, comm); });
    float logit = 0;
    backend->download(&logit, static_cast<float*>(decoder.logits(batch).data) + tokens[position + 1], sizeof logit);
    logprobs.push_back(logit - backend->logit_summaries().at(0).log_sum_exp);
  }
  return logprobs;
}

class Family : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Each, Family, testing::ValuesIn(test::kFamilies));

TEST_P(Family, IsAsNearToFloat32TransformersAsItsTypeAllows) {
  const Json reference = read_json_file(test::fixture(GetParam()) / "forced.json");
  const auto expected = reference["logprobs"].get<std::vector<double>>();
  std::string figures = GetParam();
  for (const DType type : {DType::Float32, DType::BFloat16, DType::Float16}) {
    const std::vector<double> got = forced_logprobs(test::fixture(GetParam()), type, reference["tokens"]);
    ASSERT_EQ(got.size(), expected.size());
    double squares = 0;
    double largest = 0;
    for (size_t i = 0; i < got.size(); ++i) {
      ASSERT_TRUE(std::isfinite(got[i]));
      squares += (got[i] - expected[i]) * (got[i] - expected[i]);
      largest = std::max(largest, std::abs(got[i] - expected[i]));
    }
    if (type == DType::Float32) {
      EXPECT_LT(largest, 1e-3);
      figures += fmt::format(": float32 within {:.1e}", largest);
    } else {
      const double ratio = std::sqrt(squares / static_cast<double>(got.size())) /
                           reference["distances"][std::string(to_string(type))].get<double>();
      EXPECT_LE(ratio, 1.5) << to_string(type);
      figures += fmt::format("; {} at {:.2f} of transformers' distance", to_string(type), ratio);
    }
  }
  fmt::print("{}\n", figures);
}

}  // namespace
}  // namespace lockstep
