#include "engine/base/json.h"

#include <nlohmann/json.hpp>

#include "tests/support/errors.h"

namespace lockstep {
namespace {

using test::FailsWith;

TEST(Json, RefusesDamageAndDepthByName) {
  EXPECT_THAT([] { parse_json("{\"a\": }", "x.json"); }, FailsWith(ErrorKind::BadInput, "x.json is not valid JSON"));
  EXPECT_THAT([] { parse_json(std::string(100000, '['), "x.json"); }, FailsWith(ErrorKind::BadInput, "64 levels"));
  EXPECT_THAT([] { parse_json(std::string(8'000'001, ','), "x.json"); },
              FailsWith(ErrorKind::BadInput, "8,000,000 values"));
  EXPECT_EQ(parse_json("\"\\\"" + std::string(100, '[') + "\"", "x.json").get<std::string>().size(), 101);
}

TEST(Json, NamesTheSlipsOfEditingByHand) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {" \n", "it is empty"},
      {"\xFF\xFE{", "it is UTF-16"},
      {"{\n\"a\": [1],\n\n}", "line 2 has a comma after the last item"},
      {"[1, ]", "line 1 has a comma after the last item"},
      {"{\n// why\n}", "line 2 has a comment"},
      {"{'a': 1}", "line 1 has a quotation mark"},
      {"{“a”: 1}", "line 1 has a quotation mark"},
      {"{\"a\":\nTrue}", "line 2 has a word of Python's"},
      {"[NaN]", "line 1 has NaN"},
      {"```json\n{}\n```", "line 1 has a Markdown fence"},
      {"[\"caf\xE9#\"]", "line 1 has text that is not UTF-8"},
      {"[\"\\'\"]", "invalid string"},
      {"{\"a\": 1", "unexpected end of input"},
      {"version https://git-lfs.github.com/spec/v1\n", "x.json is a Git LFS pointer"},
  };
  for (const auto& sample : cases) {
    EXPECT_THAT([&] { parse_json(sample.first, "x.json"); }, FailsWith(ErrorKind::BadInput, sample.second));
  }
}

TEST(Json, SettingsMayHoldPythonsOddNumbers) {
  EXPECT_EQ(dump_json(parse_settings_json("\uFEFF[NaN, -Infinity,\r\nInfinity, \"\\\"NaN\", 1]", "x.json")),
            R"([{"__float__":"NaN"},{"__float__":"-Infinity"},{"__float__":"Infinity"},"\"NaN",1])");
}

}  // namespace
}  // namespace lockstep
