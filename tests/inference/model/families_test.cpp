#include "tests/support/families.h"

#include <cmath>
#include <numeric>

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

/// In 16 bits a near tie may choose another expert, here as in transformers. Those few tokens would decide a mean.
double distance_of(std::vector<double> errors, bool by_median) {
  std::ranges::sort(errors);
  if (by_median) return errors[errors.size() / 2];
  return std::sqrt(std::inner_product(errors.begin(), errors.end(), errors.begin(), 0.0) / static_cast<double>(errors.size()));
}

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
    std::vector<double> errors;
    for (size_t i = 0; i < got.size(); ++i) {
      ASSERT_TRUE(std::isfinite(got[i]));
      errors.push_back(std::abs(got[i] - expected[i]));
    }
    const double largest = std::ranges::max(errors);
    if (type == DType::Float32) {
      EXPECT_LT(largest, 1e-3);
      figures += fmt::format(": float32 within {:.1e}", largest);
    } else {
      const double ratio = distance_of(errors, reference.value("by_median", false)) / reference["distances"][std::string(to_string(type))].get<double>();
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
