#include <filesystem>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "engine/base/files.h"
#include "engine/serving/access.h"
#include "engine/serving/batch.h"
#include "engine/serving/input_text.h"
#include "engine/serving/json_records.h"
#include "engine/serving/saved_chat.h"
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
  for (const char* text : {R"({"a": 1.NaN})", R"({"a": NaN5})"}) {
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

TEST(InputText, OnlyWesternTextIsGuessed) {
  const std::string chinese = "{\"a\": \"\xC4\xE3\xBA\xC3\"}";
  EXPECT_THAT(described("{\"a\": \"\x93\xE9t\xE9\x94\"}"), ElementsAre(": a=\"“été”\""));
  EXPECT_THAT(described(chinese), ElementsAre(HasSubstr("--encoding")));
  EXPECT_THAT(described(chinese, "GBK"), ElementsAre(": a=\"你好\""));
  EXPECT_THAT(described(R"({"a": "你好"})", "GBK"), ElementsAre(": a=\"你好\""));
}

class BatchFiles : public testing::Test {
 protected:
  /// Each record's problem, or else its id.
  std::vector<std::string> read(const std::string& content, const BatchLimits& limits = {}) const {
    std::vector<std::string> found;
    for (const BatchRecord& record : read_batch_file(folder.write("in.json", content), {}, limits).records) {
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

TEST_F(BatchFiles, ResultsOfFormatOneAreKnownAndWrittenAlike) {
  const std::filesystem::path stored = test::fixture("formats/batch-1");
  const std::vector<BatchRecord> records = read_batch_file(stored / "prompts.jsonl", {}).records;
  const std::string result = read_file(stored / "answers/sky.json");
  const std::filesystem::path copy = folder.write("sky.json", result);
  const BatchOutput output(
      folder.path(),
      R"({"max_new_tokens":4,"model":"example/llama","num_return_sequences":2,"seed":7,"temperature":1.0})");
  EXPECT_EQ(output.standing(records.at(0)), BatchOutput::Standing::Current);
  EXPECT_TRUE(output.refresh_result(records[0]));
  EXPECT_EQ(read_file(copy), result);
  EXPECT_EQ(read_file(output.write_failure(records.at(1), records[1].problem.value())),
            read_file(stored / "answers/errors/prompts.jsonl.2.error.json"));
}

TEST(SavedChat, OfFormatOneOpensWhole) {
  const test::TempFolder folder;
  const std::filesystem::path stored = test::fixture("formats/chat-1.json");
  const std::vector<ChatMessage> messages = load_chat(stored);
  ASSERT_THAT(messages, testing::SizeIs(3));
  EXPECT_THAT(messages[1], testing::FieldsAre("user", "Grüße\n世界"));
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
