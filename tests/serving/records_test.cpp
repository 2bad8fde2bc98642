#include <gmock/gmock.h>

#include "engine/serving/access.h"
#include "engine/serving/input_text.h"
#include "engine/serving/json_records.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

/// Each record as "place: name=json …", or "place: problem".
std::vector<std::string> described(const std::string& bytes, const std::optional<std::string>& encoding = {}) {
  std::vector<std::string> lines;
  for (const JsonRecord& record : read_json_records(decode_input(bytes, encoding).text)) {
    lines.push_back(record.place + ":" + record.problem.value_or(""));
    for (const auto& [name, json] : record.fields) lines.back().append(" ").append(name).append("=").append(json);
  }
  return lines;
}

TEST(JsonRecords, KeepEveryDigitAndUnescapeText) {
  EXPECT_THAT(described(R"({"a": 1.10, "b": 123456789012345678901234, "c": "\u00e9\n"})"),
              ElementsAre(R"(: a=1.10 b=123456789012345678901234 c="é\n")"));
  EXPECT_THAT(described(R"({"a": [[], {}, {"b": [1, "[", null], "c": {"d:": true}}, -1e5]})"),
              ElementsAre(R"(: a=[[],{},{"b":[1,"[",null],"c":{"d:":true}},-1e5])"));
}

TEST(JsonRecords, KeepWhatPythonWritesForMissingNumbers) {
  EXPECT_THAT(described(R"({"a": NaN, "b": [Infinity,-Infinity], "c": "\" NaN"})"),
              ElementsAre(R"(: a=NaN b=[Infinity,-Infinity] c="\" NaN")"));
}

TEST(JsonRecords, ComeFromListsLinesAndObjectsInARow) {
  EXPECT_THAT(described(R"([{"a": 1}, [{"b": 2}], {"a": 3}])"),
              ElementsAre("item 1: a=1", StartsWith("item 2:It is not an object"), "item 3: a=3"));
  EXPECT_THAT(described("{\n \"a\": 1\n}\n\n{\"a\": 2}{\"a\": 3}\x1A"),
              ElementsAre("line 1: a=1", "line 5: a=2", "line 5: a=3"));
  EXPECT_THAT(described("{\"a\": 1}\n\xEF\xBB\xBF{\"a\": 2}"), ElementsAre("line 1: a=1", "line 2: a=2"));
  EXPECT_THAT(described("[]"), ElementsAre());
}

TEST(JsonRecords, ABrokenLineFailsAloneAndABrokenObjectOnce) {
  EXPECT_THAT(described("{\"a\n{\"a\": \"é\"}\n{\"a\": \"\xFF\"}\n{\"a\": \"\xC3"),
              ElementsAre(StartsWith("line 1:It is not valid JSON"), "line 2: a=\"é\"",
                          StartsWith("line 3:It is not UTF-8"), StartsWith("line 4:")));
  EXPECT_THAT(described("{\n \"a\": [\n  {\"b\": 1}\n"), ElementsAre(StartsWith(":It is not valid JSON")));
}

TEST(JsonRecords, AFileCutAnywhereGivesNoRecord) {
  const std::string whole = R"({"id": 12, "prompt": "世界 é", "more": {"id": 1}})";
  for (size_t length = 0; length < whole.size(); ++length) {
    EXPECT_THAT(described(whole.substr(0, length)), ElementsAre(StartsWith(":It is "))) << length;
  }
}

TEST(InputText, OnlyWesternTextIsGuessed) {
  const std::string chinese = "{\"a\": \"\xC4\xE3\xBA\xC3\"}";
  EXPECT_THAT(described("{\"a\": \"\x93\xE9t\xE9\x94\"}"), ElementsAre(": a=\"“été”\""));
  EXPECT_THAT(described(chinese), ElementsAre(HasSubstr("--encoding")));
  EXPECT_THAT(described(chinese, "GBK"), ElementsAre(": a=\"你好\""));
  EXPECT_THAT(described(R"({"a": "你好"})", "GBK"), ElementsAre(": a=\"你好\""));
}

TEST(Access, OnlyLoopbackCountsAsLoopback) {
  for (const char* host : {"127.0.0.1", "127.8.9.1", "::1", "LOCALHOST"}) EXPECT_TRUE(is_loopback(host)) << host;
  for (const char* host : {"0.0.0.0", "::", "", "192.0.2.1", "localhost.example", "127.0.0.1.example"}) {
    EXPECT_FALSE(is_loopback(host)) << host;
  }
}

}  // namespace
}  // namespace lockstep
