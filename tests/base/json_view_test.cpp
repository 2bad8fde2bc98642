#include "engine/base/json_view.h"

#include <gmock/gmock.h>

#include "tests/support/errors.h"

namespace lockstep {
namespace {

TEST(JsonView, KeepsTheOrderOfKeysAndTheSpellingOfValues) {
  const JsonView view(
      "\xEF\xBB\xBF "
      R"({"z" : 1.50, "\u00e9": [ {"a": "],:\"\\"}, [], null ], "z": {}} )");
  JsonObjectWriter copy;
  for (const auto& [name, value] : view.members()) copy.add(name, value.text());
  EXPECT_EQ(copy.text(), R"({"z": 1.50, "é": [ {"a": "],:\"\\"}, [], null ], "z": {}})");
  EXPECT_EQ(view.member("z").value().text(), "{}");
  const std::vector<JsonView> elements = view.member("é").value().elements();
  ASSERT_EQ(elements.size(), 3);
  EXPECT_EQ(elements[0].member("a").value().string(), "],:\"\\");
  EXPECT_TRUE(elements[1].elements().empty());
  EXPECT_FALSE(elements[2].member("a"));
}

TEST(JsonView, ChecksTextThatIsNotKnownToBeJson) {
  EXPECT_THAT([] { JsonView::checked(R"({"a)", "It"); }, test::FailsWith(ErrorKind::BadInput, "It is not valid JSON"));
}

}  // namespace
}  // namespace lockstep
