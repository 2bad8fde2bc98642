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

TEST(Json, NamesThePlaceAndTheCauseOfAnError) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {" \n", "unexpected end of input"},
      {"\xFF\xFE{", "it is UTF-16"},
      {"{\n\"a\": [1],\n\n}", "line 4, column 1: syntax error while parsing object key - unexpected '}'"},
      {"[1, ]", "line 1, column 5: syntax error while parsing value - unexpected ']'"},
      {"{\n// why\n}", "line 2, column 1: syntax error while parsing object key - invalid literal"},
      {"{'a': 1}", "last read: '{''; expected string literal"},
      {"{“a”: 1}", "line 1, column 2: syntax error while parsing object key"},
      {"{\"a\":\nTrue}", "line 2, column 1: syntax error while parsing value - invalid literal"},
      {"[NaN]", "invalid literal; last read: '[N'"},
      {"```json\n{}\n```", "invalid literal; last read: '`'"},
      {"[\"caf\xE9#\"]", "ill-formed UTF-8"},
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
