#include <filesystem>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "engine/base/unicode/encoding.h"
#include "engine/os/files.h"
#include "engine/serving/batch/batch.h"
#include "engine/serving/batch/json_records.h"
#include "engine/serving/chat/saved_chat.h"
#include "engine/serving/http/access.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using test::FailsWith;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

/// Each record as "place: name=json …", or "place: problem".
std::vector<std::string> described(const std::string& bytes, const std::optional<std::string>& encoding = {}) {
  std::vector<std::string> lines;
  for (const JsonRecord& record : read_json_records(to_utf8(bytes, encoding))) {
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
  EXPECT_THAT(described(R"({"a": 0E1, "b": [-0, 0E000001], "\u0063\\": "\\", "}": {}})"),
              ElementsAre(R"(: a=0E1 b=[-0,0E000001] c\="\\" }={})"));
}

TEST(JsonRecords, KeepWhatPythonWritesForMissingNumbers) {
  EXPECT_THAT(described(R"({"a": NaN, "b": [Infinity,-Infinity], "c": "\" NaN"})"),
              ElementsAre(R"(: a=NaN b=[Infinity,-Infinity] c="\" NaN")"));
  for (const char* text : {R"({"a": 1.NaN})", R"({"a": NaN5})", "{NaN: 1}"}) {
    EXPECT_THAT(described(text), ElementsAre(StartsWith(":It is not valid JSON"))) << text;
  }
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

TEST(InputText, IsUtf8OrInTheEncodingThatIsNamed) {
  const std::string western = "{\n\"a\": \"\x93\xE9t\xE9\x94\"}";
  EXPECT_THAT(described(western),
              ElementsAre(testing::AllOf(HasSubstr("Line 2 is not UTF-8"), HasSubstr("--encoding"))));
  EXPECT_THAT(described(western, "CP1252"), ElementsAre(": a=\"“été”\""));
  EXPECT_THAT(described("{\"a\": \"\xC4\xE3\xBA\xC3\"}", "GBK"), ElementsAre(": a=\"你好\""));
  EXPECT_THAT(described("{\"a\": \"\xC2\xA5\"}", "GBK"), ElementsAre(": a=\"楼\""))
      << "These bytes are valid UTF-8 too.";
  EXPECT_THAT(described("\xEF\xBB\xBF{\"a\": \"\xC2\xA5\"}", "GBK"), ElementsAre(": a=\"¥\"")) << "The mark wins.";
  EXPECT_THAT(described("{\"a\": 1}", "CP1258"), ElementsAre(": a=1"));
  const std::string wide("[\0]\0", 4);
  EXPECT_THAT(described(wide), ElementsAre(HasSubstr("UTF-16 without a byte-order mark")));
  EXPECT_THAT(described(wide, "UTF-16LE"), ElementsAre());
  EXPECT_THAT(described("\xFF\xFE" + wide, "GBK"), ElementsAre());
  EXPECT_THAT([] { to_utf8("a\x81", "CP1252"); }, FailsWith(ErrorKind::BadInput, "not valid CP1252 at byte 1"));
}

class BatchFiles : public testing::Test {
 protected:
  /// Each record's problem, or else its id.
  std::vector<std::string> read(const std::string& content, const BatchLimits& limits = {}) const {
    std::vector<std::string> found;
    for (const BatchRecord& record : read_batch_file(folder.write("in.json", content), {}, limits)) {
      found.push_back(record.problem.value_or(record.id));
    }
    return found;
  }

  const std::string good = "{\"id\": 1, \"prompt\": \"a\"}\n";
  test::TempFolder folder;
};

TEST_F(BatchFiles, ARecordBeyondALimitFailsAlone) {
  const auto nested = [](size_t levels) {
    return R"({"id": 2, "prompt": "a", "b": )" + std::string(levels - 1, '[') + std::string(levels - 1, ']') + "}\n";
  };
  EXPECT_THAT(read(nested(32) + nested(33) + nested(100000) + good),
              ElementsAre("2", HasSubstr("limit of 32 levels"), HasSubstr("limit of 32 levels"), "1"));
  EXPECT_THAT(read(nested(32) + good, {.record_bytes = 64}), ElementsAre(HasSubstr("limit of 64 B"), "1"));
}

TEST_F(BatchFiles, AFileBeyondALimitFailsOnce) {
  EXPECT_THAT(read(good + good, {.records = 2}), ElementsAre("1", "1"));
  EXPECT_THAT(read(good + good + good, {.records = 2}), ElementsAre(HasSubstr("limit of 2 records")));
  EXPECT_THAT(read(good + "x\n" + good, {.records = 2}), ElementsAre(HasSubstr("limit of 2 records")));
  EXPECT_THAT(read(good, {.file_bytes = 9}), ElementsAre(HasSubstr("limit of 9 B")));
  const BatchLimits strict{.unusable_records = 2};
  EXPECT_THAT(read(good + "x\n{}\n", strict), testing::SizeIs(3));
  for (const std::string& content : {good + "x\nx\nx\n", good + "{}\n{}\n{}\n", good + "[1, 2, 3]"}) {
    EXPECT_THAT(read(content, strict), ElementsAre(StartsWith("More than 2 of its records cannot be used"))) << content;
  }
  EXPECT_THAT(read("[\n {\n  \"id\": 1,\n }\n]", strict), ElementsAre(StartsWith("It is not valid JSON")));
}

TEST_F(BatchFiles, AFolderBeyondALimitIsRefused) {
  for (const char* name : {"in/a.json", "in/b.json", "in/c.json"}) folder.write(name, good);
  const auto start = [&](const BatchLimits& limits) {
    const BatchRun batch({.input = folder.path() / "in", .output = folder.path() / "out", .job = {.model = "m"}}, {},
                         limits);
  };
  EXPECT_THAT([&] { start({.folder_entries = 2}); }, FailsWith(ErrorKind::BadInput, "limit of 2 entries"));
  EXPECT_THAT([&] { start({.records = 2}); }, FailsWith(ErrorKind::BadInput, "limit of 2 records"));
}

TEST(SavedChat, OfFormatOneOpensWhole) {
  const test::TempFolder folder;
  const std::filesystem::path stored = test::fixture("formats/chat-1.json");
  const std::vector<ChatMessage> messages = load_chat(stored);
  ASSERT_THAT(messages, testing::SizeIs(3));
  EXPECT_THAT(std::tie(messages[1].role, messages[1].content), testing::FieldsAre("user", "Grüße\n世界"));
  save_chat(messages, folder.path() / "again");
  EXPECT_EQ(read_file(folder.path() / "again"), read_file(stored));
}

TEST(SavedChat, MayBeEmptyButNotHuge) {
  const test::TempFolder folder;
  const std::filesystem::path file = folder.path() / "chat.json";
  save_chat({}, file);
  EXPECT_THAT(load_chat(file), testing::IsEmpty());
  std::filesystem::resize_file(file, (size_t{64} << 20) + 1);
  EXPECT_THAT([&] { load_chat(file); }, FailsWith(ErrorKind::BadInput, "limit of 64.0 MiB"));
}

TEST(Access, OnlyLoopbackCountsAsLoopback) {
  for (const char* host : {"127.0.0.1", "127.8.9.1", "::1", "LOCALHOST"}) EXPECT_TRUE(is_loopback(host)) << host;
  for (const char* host : {"0.0.0.0", "::", "", "192.0.2.1", "localhost.example", "127.0.0.1.example"}) {
    EXPECT_FALSE(is_loopback(host)) << host;
  }
}

}  // namespace
}  // namespace lockstep
