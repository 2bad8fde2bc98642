// Which records a batch finds in a file, and under which ids.

#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "engine/serving/batch/batch_input.h"
#include "engine/serving/batch/result_folder.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class InputFormats : public testing::Test {
 protected:
  /// Each record as "id fields", or "place: problem".
  std::vector<std::string> read(const std::string& name, const std::string& content, const BatchLimits& limits = {}) {
    options.input = folder.write(name, content);
    std::vector<std::string> found;
    for (const BatchRecord& record : read_batch_file(options.input, options, limits)) {
      found.push_back(record.problem ? record.place + ": " + *record.problem
                                     : record.id + " " + write_json_object(record.fields));
    }
    return found;
  }

  test::TempFolder folder;
  BatchOptions options;
};

TEST_F(InputFormats, ATableIsReadAsSpreadsheetsSaveIt) {
  for (const char* table : {
           "id,prompt\n007,\"a, \"\"b\"\"\nc\"\n8, d \n",
           "\xEF\xBB\xBFid,prompt\r\n007,\"a, \"\"b\"\"\r\nc\"\r\n,\r\n8, d ",
           "Title, 2026;\r;\rid;prompt;;\r007;\"a, \"\"b\"\"\rc\";;\r8; d ;;\r\x1A",
           "\"id\"\t\"prompt\"\n\"007\"\t\"a, \"\"b\"\"\nc\"\n\"id\"\t\"prompt\"\n\"8\"\t\" d \"\n",
           "id, prompt\n007, \"a, \"\"b\"\"\nc\"\n8, \" d \"\n",
       }) {
    EXPECT_THAT(read("a.csv", table),
                ElementsAre(R"(007 {"id":"007","prompt":"a, \"b\"\nc"})", R"(8 {"id":"8","prompt":" d "})"))
        << table;
  }
  EXPECT_THAT(read("a.csv", ",prompt,note\n0,a\n"), ElementsAre(R"(1 {"column 1":"0","prompt":"a","note":""})"));
}

TEST_F(InputFormats, OneColumnAndUnquotedTsvKeepTheirPunctuation) {
  EXPECT_THAT(read("a.csv", "prompt\na, b\n\"c; d\"\n"),
              ElementsAre(R"(1 {"prompt":"a, b"})", R"(2 {"prompt":"c; d"})"));
  EXPECT_THAT(read("a.tsv", "id\tprompt\nx\t\"Hi\", he said\n"),
              ElementsAre(R"(x {"id":"x","prompt":"\"Hi\", he said"})"));
}

TEST_F(InputFormats, ATableInDoubtIsRefusedWithTheCause) {
  EXPECT_THAT(read("a.csv", "id,prompt,\n1,a, b\n\n2,\n3,c\n"),
              ElementsAre(HasSubstr("row 2: It has 3 cells under 2"), HasSubstr("row 4: Its \"prompt\" is empty"),
                          HasSubstr("3 {")));
  for (const char* table :
       {"id,prompt\n1,a\n2,\"b\n3,c\n", "id,prompt\n1,a\n2,5\" disk\n", "id\tprompt\n1\ta\n2\t\"b\n"}) {
    EXPECT_THAT(read("a.csv", table), ElementsAre(HasSubstr("Row 3 has a stray or unclosed quote"))) << table;
  }
  EXPECT_THAT(read("a.csv", "id,question\n1,a\n"), ElementsAre(HasSubstr("first row is: id,question")));
  EXPECT_THAT(read("a.csv", "prompt\ncaf\xE9\n"), ElementsAre(HasSubstr("Line 2 is not UTF-8")));
  EXPECT_THAT(read("a.xlsx", "PK"), ElementsAre(HasSubstr("Save it as CSV")));
}

TEST_F(InputFormats, TablesAndLinesHaveLimits) {
  EXPECT_THAT(read("a.csv", "id,prompt\n" + std::string(16'384, ',')), ElementsAre(HasSubstr("16,384 columns")));
  EXPECT_THAT(read("a.csv", "prompt\na\nb\n", {.output_bytes = 100}), ElementsAre(HasSubstr("limit of 100 B")));
  for (const char* name : {"a.csv", "a.txt"}) {
    EXPECT_THAT(read(name, "prompt\na\nb\n", {.records = 1}), ElementsAre(HasSubstr("limit of 1 records")));
  }
  EXPECT_THAT(read("a.txt", "a\nb\n", {.records = 1}), ElementsAre(HasSubstr("limit of 1 records")));
}

TEST_F(InputFormats, ATextFileHasAPromptALineUnlessItIsJsonOrATable) {
  EXPECT_THAT(read("a.txt", "[INST] a, b \r\n\r\n{c}"),
              ElementsAre(R"(1 {"prompt":"[INST] a, b"})", R"(2 {"prompt":"{c}"})"));
  for (const char* text : {"[\n {\"prompt\": \"a\"}]", "{\"prompt\": \"a\"}", "prompt\t\na\t\n"}) {
    EXPECT_THAT(read("a.txt", text), ElementsAre(R"(1 {"prompt":"a"})")) << text;
  }
  options.input_format = InputFormat::Lines;
  EXPECT_THAT(read("a.csv", "prompt"), ElementsAre(R"(1 {"prompt":"prompt"})"));
}

TEST_F(InputFormats, AnIdIsAnyValueOrElseThePosition) {
  const std::string lines =
      R"({"prompt": "a", "id": [1, true]} {"prompt": "a", "id": null} {"prompt": "a", "custom_id": "c"})";
  using testing::StartsWith;
  EXPECT_THAT(read("a.jsonl", lines), ElementsAre(StartsWith("[1,true] "), StartsWith("2 "), StartsWith("c ")));
  EXPECT_EQ(read_batch_file(options.input, {.input = folder.path()}).at(1).id, "a-2");
  EXPECT_THAT(read("a.json", R"({"prompt": "a", "id": ")" + std::string(5000, 'x') + "\"}"),
              ElementsAre(HasSubstr("limit")));
  options.id_field = "key";
  EXPECT_THAT(read("a.json", R"({"prompt": "a", "id": 1})"), ElementsAre(HasSubstr("no \"key\"")));
}

TEST_F(InputFormats, APromptInDoubtIsRefusedWithTheCause) {
  const std::string user = R"({"role": "user", "content": "a"})";
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("question": "a", "answer": "b")", R"(in "question" or "answer", say so with --prompt-field)"},
      {R"("prompt": "a", "messages": [)" + user + "]", "Choose one with --prompt-field"},
      {R"("messages": [{"role": "assistant", "content": "a"}])", "nothing to answer"},
      {R"("messages": [{"from": "human"}])", "messages[0].role"},
      {R"("system": "s", "messages": [{"role": "system", "content": "t"}, )" + user + "]", "another system message"},
      {R"("custom_id": "c", "body": {"prompt": "a", "top_p": 2})", "body.top_p must be"},
      {R"("custom_id": "c", "body": {"prompt": ["a", "b"]})", "several prompts"},
      {R"("custom_id": "c", "body": {"prompt": "a", "logprobs": 1})", "logprobs is not supported"},
  };
  for (const auto& [fields, cause] : cases)
    EXPECT_THAT(read("a.json", "{" + fields + "}"), ElementsAre(HasSubstr(cause)));
}

TEST(ResultFileName, IsSafeAndTellsIdsApart) {
  EXPECT_EQ(result_file_name("né 1"), "né 1.json");
  EXPECT_THAT(result_file_name("../a\n"), testing::MatchesRegex(R"(_\._a_~[0-9a-f]{16}\.json)"));
  EXPECT_NE(result_file_name("a/b"), result_file_name("a\\b"));
  EXPECT_LT(result_file_name(std::string(4000, 'a')).size(), 200);
}

}  // namespace
}  // namespace lockstep
