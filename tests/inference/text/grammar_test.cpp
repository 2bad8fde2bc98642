#include <fmt/format.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "engine/inference/text/answer_format.h"
#include "tests/inference/text/answers.h"
#include "tests/inference/text/grammars.h"
#include "tests/support/errors.h"

namespace lockstep::test {
namespace {

using Texts = std::vector<std::string>;

GenerationOptions with_schema(std::string schema) {
  return {.format = {OutputFormat::Kind::JsonSchema, std::move(schema)}};
}

void expect_language(const TestGrammar& grammar, const Texts& fitting, const Texts& others) {
  for (const std::string& text : fitting) EXPECT_TRUE(grammar.fits(text)) << text;
  for (const std::string& text : others) EXPECT_FALSE(grammar.fits(text)) << text;
}

TEST(Schemas, AllowWhatTheyDescribeAndNothingInvalid) {
  const std::vector<std::tuple<std::string, Texts, Texts>> cases = {
      {R"({"type": "object"})", {"{}", R"({"a": [1, {"b": null}]})"}, {"[]", "{", R"({"a": 01})"}},
      {R"({"type": "array"})", {"[]", R"([1, "a"])"}, {"{}"}},
      {R"({"properties": {"z": {"type": "null"}, "a": {"const": 1}}, "required": ["z", "a"]})",
       {R"({"z": null, "a": 1})", "{\n  \"z\":null,\n  \"a\":1\n}"},
       {R"({"a": 1, "z": null})", R"({"z": null})", R"({"z": null, "a": 1, "b": 2})"}},
      {R"({"required": ["a"]})", {R"({"a": 1})"}, {"{}", "1"}},
      {R"({"minimum": 3})", {"3", "4.5"}, {"2", "-1"}},
      {R"({"type": "string", "enum": ["a", null, 1]})", {R"("a")"}, {"null", "1"}},
      {R"({"type": ["string", "null"], "maxLength": 2})", {R"("東京")", "null"}, {R"("abc")", "\"\t\"", "\"\x01\""}},
      {R"({"pattern": "^https://"})", {R"("https://a.b")"}, {R"("http://a")", R"("https://"a")"}},
      {R"({"pattern": "\\.py$"})", {R"("a/b.py")"}, {R"("a.pyc")"}},
      {R"({"pattern": "^é.$"})", {R"("éa")"}, {R"("é"")", R"("é\")"}},
      {R"({"type": "string", "format": "date", "pattern": "^x$"})", {R"("x")"}, {R"("2020-01-01")"}},
      {R"({"type": "string", "format": "password", "maxLength": 1})", {R"("x")"}, {R"("xy")"}},
      {R"({"items": [{"const": 1}, {"const": 2}], "minItems": 2})", {"[1, 2]"}, {"[2, 1]", "[1]"}},
      {R"({"items": {"$ref": "#"}, "maxItems": 1})", {"[[[]]]"}, {"[[], []]", "[1]"}},
      {R"({"allOf": [{"$ref": "#/definitions/a~1b%20c"}], "title": "", "definitions": {"a/b c": {"const": 7}}})",
       {"7"},
       {"8"}},
      {R"({"oneOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}, {"type": "null"}], "$defs": {
          "a": {"type": "object", "properties": {"is": {"const": "a"}}, "required": ["is"]},
          "b": {"type": "object", "properties": {"is": {"enum": ["b"], "const": "b"}}, "required": ["is"]}}})",
       {R"({"is": "a"})", R"({"is": "b"})", "null"},
       {"{}"}},
      {R"({"patternProperties": {"^[0-9]+$": {"type": "null"}}, "additionalProperties": true})",
       {R"({"12": null})"},
       {R"({"12": 1})"}},
  };
  for (const auto& [schema, fitting, others] : cases) {
    SCOPED_TRACE(schema);
    expect_language(TestGrammar(with_schema(schema)), fitting, others);
  }
}

TEST(Schemas, ThatCannotBeEnforcedAreRefusedWithTheKeywordAndItsPlace) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"properties": {"a": {"not": {}}}})", R"("not" at #/properties/a is not supported)"},
      {R"({"items": {"uniqueItems": true}})", R"("uniqueItems" at #/items)"},
      {R"({"$ref": "#/$defs/a", "$defs": {"a": {"if": {}}}})", R"("if" at #/$defs/a)"},
      {R"({"anyOf": [{}], "required": ["a"]})", R"("required" at # is not supported beside "anyOf")"},
      {R"({"enum": [1, 5], "maximum": 2})", R"("maximum" at # is not supported beside "enum")"},
      {R"({"const": 1, "enum": [2]})", R"("enum" at #)"},
      {R"({"type": "string", "anyOf": [{"type": "null"}]})", R"("type" at # must also stand)"},
      {R"({"type": "string", "enum": [1]})", "has no value of its type"},
      {R"({"allOf": [{}, {}]})", "only one schema"},
      {R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", R"(Use "anyOf")"},
      {R"({"oneOf": [{"const": 1}, {"const": 1.0}]})", R"(Use "anyOf")"},
      {R"({"pattern": "a", "minLength": 2})", R"("minLength" at #)"},
      {R"({"type": "string", "format": "uri", "maxLength": 9})", R"("maxLength" at #)"},
      {R"({"pattern": "^C:\\\\"})", "a character that JSON escapes"},
      {R"~({"pattern": "(?=a)b"})~", "Lookahead"},
      {R"({"type": "number", "multipleOf": 0.5})", "only for integers"},
      {R"({"type": "integer", "minimum": 2, "maximum": 1})", "minimum greater than maximum"},
      {R"({"exclusiveMinimum": 0, "maximum": 1e-7})", "six decimals"},
      {R"({"items": {"minimum": "1"}})", R"("minimum" at #/items must be a number)"},
      {R"({"minProperties": 2})", R"("minProperties")"},
      {R"({"required": ["a"], "additionalProperties": false})", R"(has "a", which "properties" lacks)"},
      {R"({"properties": {"a": {}, "a": {}}})", "twice"},
      {R"({"$ref": "other.json"})", "into the schema itself"},
      {R"({"$ref": "#/$defs/a"})", "which is missing"},
      {R"({"$ref": "#"})", "Circular"},
      {R"({"type": "text"})", R"(cannot be "text")"},
      {R"({"items": 5})", "#/items must be an object"},
      {R"({"type": )", "not valid JSON"},
      {fmt::format(R"({{"properties": {{"{}": {{}}}}}})", std::string(1025, 'a')), "1024 bytes"},
      {fmt::format(R"({{"anyOf": [{}]}})", fmt::join(Texts(5000, "{}"), ",")), "5000 subschemas"},
      {fmt::format(R"({{"pattern": "{}"}})", std::string(1001, '(')), "1000 groups"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { return TestGrammar(with_schema(bad.first)); }, FailsWith(ErrorKind::BadInput, bad.second));
  }
}

TEST(Schemas, TheLongestChainOfReferencesFitsOnTheStack) {
  std::string links;
  for (int link = 0; link < 2499; ++link) {
    links += fmt::format(R"("{}": {{"properties": {{"a": {{"$ref": "#/$defs/{}"}}}}}},)", link, link + 1);
  }
  const TestGrammar grammar(with_schema(R"({"$ref": "#/$defs/0", "$defs": {)" + links + R"("2499": {}}})"));
  expect_language(grammar, {R"({"a": {"a": {}}})"}, {R"({"a": 1})"});
}

TEST(Grammars, TakeAPatternOrChoices) {
  expect_language(TestGrammar({.format = {OutputFormat::Kind::Regex, R"(\d{2}-(ä|b)+)"}}), {"12-äb"}, {"12-", " 12-b"});
  expect_language(TestGrammar({.format = {OutputFormat::Kind::Choice, R"(["a", "a.\"b"])"}}), {"a", "a.\"b"},
                  {"a.", ""});
}

TEST(Grammars, GiveOnlyValidUtf8) {
  const TestGrammar grammar(with_schema(R"({"minLength": 20, "maxLength": 20})"));
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const std::string answer = grammar.draw(random, 200, {"東"}).value();
    ASSERT_EQ(utf8::find_invalid(answer), std::nullopt) << answer;
    EXPECT_EQ(utf8::count(Json::parse(answer).get<std::string>()), 20);
  }
}

TEST(Grammars, OneThatWouldTakeHoursIsGivenUp) {
  const std::string slow = R"~("pattern": "^[a-z]{0,40000}$")~";
  EXPECT_THAT([&] { return TestGrammar(with_schema("{" + slow + "}")); }, FailsWith(ErrorKind::BadInput, "too large"));
}

/// A chat template that has only these markers.
class MarkedFormat {
 public:
  explicit MarkedFormat(const std::string& markers) {
    folder_.write("chat_template.jinja", "{{ tools }}{# " + markers + " #}");
    format_.emplace(folder_.path(), ChatTemplate(folder_.path()));
  }

  const AnswerFormat* operator->() const { return &format_.value(); }

 private:
  TempFolder folder_;
  std::optional<AnswerFormat> format_;
};

TEST(Grammars, LeaveReasoningFree) {
  GenerationOptions options = with_schema(R"({"const": 1})");
  options.chat.parses_answer = true;
  const MarkedFormat format("<think></think>");
  expect_language(TestGrammar(options, format->syntax("", options.chat)), {"1", "<think>Two?</think>\n\n1"},
                  {"Two", "<think>1"});
  expect_language(TestGrammar(options, format->syntax("<think>\n", options.chat)), {"Two?</think>1"},
                  {"1", "</think>2"});
}

constexpr const char* kStrictTools = R"([{"type": "function", "function": {"name": "paint", "parameters": {
    "type": "object", "required": ["colour", "code", "note", "coats", "area"], "additionalProperties": false,
    "properties": {"colour": {"$ref": "#/$defs/colour"}, "code": {"type": "string", "pattern": "^[0-9]{2}$"},
      "note": {"type": "string", "minLength": 1, "maxLength": 3}, "coats": {"type": "integer", "minimum": 1, "maximum": 3},
      "area": {"type": "array", "items": {"type": "boolean"}, "maxItems": 1}},
    "$defs": {"colour": {"enum": ["red", "7"]}}}}}])";

void expect_strict_call(const AnswerPart& call) {
  const Json arguments = Json::parse(call.text);
  ASSERT_EQ(call.tool, "paint");
  ASSERT_EQ(arguments.size(), 5);
  EXPECT_THAT(arguments["colour"], testing::AnyOf(Json("red"), Json("7")));
  EXPECT_THAT(arguments["code"].get<std::string>(), testing::MatchesRegex("[0-9][0-9]"));
  EXPECT_THAT(utf8::count(arguments["note"].get<std::string>()), testing::AnyOf(1, 2, 3));
  EXPECT_THAT(arguments["coats"], testing::AnyOf(Json(1), Json(2), Json(3)));
  EXPECT_THAT(dump_json(arguments["area"]), testing::AnyOf("[]", "[true]", "[false]"));
}

using StrictTools = testing::TestWithParam<const char*>;

TEST_P(StrictTools, WhateverTheGrammarAllowsIsParsedToCallsThatFit) {
  const MarkedFormat format(GetParam());
  std::mt19937 random(1);
  for (const ToolChoice choice : {ToolChoice::Auto, ToolChoice::Required}) {
    const GenerationOptions options{
        .chat = {.tools = kStrictTools, .tool_choice = choice, .parses_answer = true, .strict_tools = {"paint"}}};
    const AnswerSyntax syntax = format->syntax("", options.chat);
    const TestGrammar grammar(options, syntax);
    const CallSyntax& call = syntax.calls.value();
    Texts hints = {R"("colour)", "\"", "]", "}", "{", std::string(call.opening), std::string(call.other_opening)};
    std::erase(hints, "");
    int calls = 0;
    for (int round = 0; round < 40; ++round) {
      const std::optional<std::string> answer = grammar.draw(random, 1500, hints);
      if (!answer) continue;
      SCOPED_TRACE(*answer);
      const int earlier_calls = calls;
      for (const AnswerPart& part :
           parse_pieces(format->parser_setup("", options.chat).value(), {MarkedView(*answer)})) {
        if (part.kind != AnswerPart::Kind::ToolCall) continue;
        expect_strict_call(part);
        ++calls;
      }
      EXPECT_TRUE(calls > earlier_calls || (choice == ToolChoice::Auto && answer->find("paint") == std::string::npos));
    }
    EXPECT_GT(calls, choice == ToolChoice::Required ? 20 : 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, StrictTools,
                         testing::Values("<|channel|>analysis <|channel|>commentary", "<|tool_call>",
                                         "<minimax:tool_call>", "<arg_key>", "<parameter=", "<｜tool▁sep｜>", "[ARGS]",
                                         "[TOOL_CALLS]", "<|tool_call|>", "<tool_call>", "Environment: ipython"));

}  // namespace
}  // namespace lockstep::test
