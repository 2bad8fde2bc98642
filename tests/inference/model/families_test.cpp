#include "tests/support/families.h"

#include <cmath>

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/os/files.h"
#include "tests/inference/model/edited_model.h"
#include "tests/inference/model/whole_model.h"
#include "tests/support/files.h"
#include "tests/support/quantised_fixtures.h"

namespace lockstep {
namespace {

class Family : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Each, Family, testing::ValuesIn(test::kFamilies), test::FamilyName());
INSTANTIATE_TEST_SUITE_P(Quantised, Family, testing::ValuesIn(test::kQuantisedFixtures), test::FamilyName());

TEST(Families, EveryFixtureWithAReferenceIsListed) {
  for (const auto& entry : std::filesystem::directory_iterator(test::fixture(""))) {
    if (!std::filesystem::exists(entry.path() / "forced.json")) continue;
    EXPECT_EQ(std::ranges::count(test::kFamilies, entry.path().filename().string()), 1) << entry.path();
  }
}

TEST_P(Family, IsAsNearToFloat32TransformersAsItsTypeAllows) {
  const Json reference = read_json_file(test::fixture(GetParam()) / "forced.json");
  const auto expected = reference["logprobs"].get<std::vector<double>>();
  std::string figures = GetParam();
  for (const DType type : {DType::Float32, DType::BFloat16, DType::Float16}) {
    const std::vector<double> got =
        test::WholeModel(test::fixture(GetParam()), {.type = type}).logprobs(reference["tokens"]);
    ASSERT_EQ(got.size(), expected.size());
    double largest = 0;
    for (size_t i = 0; i < got.size(); ++i) {
      ASSERT_TRUE(std::isfinite(got[i]));
      largest = std::max(largest, std::abs(got[i] - expected[i]));
    }
    if (type == DType::Float32) {
      EXPECT_LT(largest, 1e-3);
      figures += fmt::format(": float32 within {:.1e}", largest);
    } else {
      const double ratio =
          test::distance_from(reference, got) / reference["distances"][std::string(to_string(type))].get<double>();
      EXPECT_LE(ratio, 1.5) << to_string(type);
      figures += fmt::format("; {} at {:.2f} of transformers' distance", to_string(type), ratio);
    }
  }
  fmt::print("{}\n", figures);
}

TEST(Families, MatchTransformersWithOtherActivationsAndRopeScalings) {
  const Json reference = read_json_file(test::fixture("reference/variants.json"));
  ASSERT_FALSE(reference["variants"].empty());
  for (const Json& variant : reference["variants"]) {
    SCOPED_TRACE(dump_json(variant["family"]) + dump_json(variant["keys"]));
    test::EditedModel model(variant["family"].get<std::string>());
    model.config.update(variant["keys"]);
    const std::vector<double> got = test::WholeModel(model.save(), {.step_tokens = 16}).logprobs(reference["tokens"]);
    EXPECT_THAT(got, testing::Pointwise(testing::DoubleNear(5e-5), variant["logprobs"].get<std::vector<double>>()));
  }
}

}  // namespace
}  // namespace lockstep
