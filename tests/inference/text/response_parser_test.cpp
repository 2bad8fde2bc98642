#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "engine/base/strings.h"
#include "engine/inference/text/response/builtin_formats.h"
#include "tests/inference/text/answers.h"
#include "tests/support/errors.h"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

class ResponseParsing : public testing::Test {
 protected:
  static constexpr const char* kHermes = "</think> <tool_call>";
  static constexpr const char* kXml = "<parameter=";

  void use(const Json& description) {
    description_.emplace(description);
    setup.description = &*description_;
  }
  void use_builtin(std::string_view markers) { use(response::builtin_format_for(markers).description); }

  /// What stands between ⟦ and ⟧ is a special token.
  AnswerParts parse(std::string_view answer, bool is_cut_short = false) const {
    MarkedText text;
    bool is_special = false;
    utf8::for_each(answer, [&](char32_t code, std::string_view character) {
      if (code != U'⟦' && code != U'⟧') return text.append(character, is_special);
      is_special = code == U'⟦';
    });
    return parse_at_every_cut(setup, text.view(), is_cut_short);
  }

  response::ParserSetup setup{.tools = response::ToolTypes(R"([{"function": {"name": "f", "parameters": {"properties": {
      "s": {"type": "string"}, "n": {"type": "integer"}, "b": {"type": "boolean"}, "e": {"enum": ["1", "2"]},
      "o": {"anyOf": [{"$ref": "#/$defs/o"}, {"type": "null"}]}, "m": {"type": ["string", "null"]}}}}}])")};

 private:
  std::optional<response::ResponseTemplate> description_;
};

TEST_F(ResponseParsing, ReadsEachBuiltinFormat) {
  const std::string json = R"({"s": "2", "n": 2})";
  const std::string named = R"({"name": "f", "arguments": )" + json + "}";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {kHermes, "<tool_call>\n" + named + "\n</tool_call>"},
      {"<|tool_call|>", "<tool_call>[" + named + "]"},
      {kXml,
       "<tool_call>\n<function=f>\n<parameter=s>\n2\n</parameter>\n<parameter=n>\n2\n</parameter>\n</function>\n</"
       "tool_call>"},
      {"<arg_key>",
       "<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>2</arg_value><arg_key>n</arg_key><arg_value>2</arg_value></"
       "tool_call>"},
      {"<minimax:tool_call>",
       "<minimax:tool_call>\n<invoke name=\"f\">\n<parameter name=\"s\">2</parameter><parameter "
       "name=\"n\">2</parameter></invoke>\n</minimax:tool_call>"},
      {"to=self<|message|> <atem:invoke",
       " to=f⟦<|message|>⟧<atem:function_calls>\n<atem:invoke name=\"f\">\n<atem:parameter "
       "name=\"s\">2</atem:parameter><atem:parameter "
       "name=\"n\">2</atem:parameter></atem:invoke>\n</atem:function_calls>"},
      {"<|tool_call>", R"(⟦<|tool_call>⟧call:f{s:⟦<|"|>⟧2⟦<|"|>⟧,n:2}⟦<tool_call|>⟧)"},
      {"<|channel|>commentary", " to=functions.f⟦<|channel|>⟧commentary json⟦<|message|>⟧" + json},
      {"<|channel|>commentary", "⟦<|channel|>⟧commentary to=functions.f ⟦<|constrain|>⟧json⟦<|message|>⟧" + json},
      {"<｜tool▁sep｜>",
       "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>" + json + "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
      {"[ARGS]", "⟦[TOOL_CALLS]⟧f⟦[ARGS]⟧" + json},
      {"[TOOL_CALLS]", "⟦[TOOL_CALLS]⟧[" + named + "]"},
      {"<|tool_call|>", "⟦<|tool_call|>⟧[" + named + "]"},
      {"Environment: ipython", R"(⟦<|python_tag|>⟧{"type": "function", "name": "f", "parameters": )" + json + "}"},
  };
  for (const auto& [markers, answer] : cases) {
    SCOPED_TRACE(answer);
    use_builtin(markers);
    const AnswerParts parts = parse(answer);
    ASSERT_EQ(parts.size(), 1);
    EXPECT_EQ(call(parts[0].tool, replace_all(parts[0].text, " ", "")), call("f", R"({"s":"2","n":2})"));
  }
}

TEST_F(ResponseParsing, PartsReasoningFromContent) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {kHermes, "\n<think>\n a \n b\n</think>\n\nc"},
      {"[THINK]", "⟦[THINK]⟧a \n b⟦[/THINK]⟧c"},
      {"<|channel>thought", "⟦<|channel>⟧thought\na \n b\n⟦<channel|>⟧c"},
      {"<|channel|>analysis",
       "⟦<|channel|>⟧analysis⟦<|message|>⟧a \n b⟦<|end|><|start|>⟧assistant⟦<|channel|>⟧final⟦<|message|>⟧c"},
      {"<|channel|>analysis",
       "⟦<|channel|>⟧commentary⟦<|message|>⟧a \n b⟦<|end|><|start|>⟧assistant⟦<|channel|>⟧final⟦<|message|>⟧c"},
      {"to=self<|message|>", " to=self⟦<|message|>⟧a \n b⟦<|eom|><|start|>⟧assistant to=user⟦<|message|>⟧c"},
  };
  for (const auto& [markers, answer] : cases) {
    use_builtin(markers);
    EXPECT_THAT(parse(answer), ElementsAre(reasoning("a \n b"), content("c"))) << answer;
  }
}

TEST_F(ResponseParsing, StartsWhereThePromptEnds) {
  use_builtin(kHermes);
  setup.begun_answer = setup.description->begun_answer("user: <think>\nassistant: <think>\n");
  EXPECT_THAT(parse("a</think>b"), ElementsAre(reasoning("a"), content("b")));
  EXPECT_EQ(setup.description->begun_answer("user: <think>\nassistant: "), "");
  EXPECT_EQ(setup.description->begun_answer("<think>\n\n</think>\n\n"), "");
}

TEST_F(ResponseParsing, LeavesAnAnswerWithoutDelimitersAsItIs) {
  use_builtin(kHermes);
  EXPECT_THAT(parse(" a <think> <tool_ca⟦<pad>⟧ é\n"), ElementsAre(content(" a <think> <tool_ca é\n")));
  setup.tools = response::ToolTypes();
  const std::string unasked = R"(<tool_call>{"name": "f"}</tool_call>)";
  EXPECT_THAT(parse(unasked), ElementsAre(content(unasked)));
}

TEST_F(ResponseParsing, HoldsBackOnlyWhatMayBeADelimiterOrBesideOne) {
  use_builtin(kHermes);
  response::ResponseParser parser(setup);
  EXPECT_THAT(parser.push(MarkedView("a b <to")), ElementsAre(content("a b")));
  EXPECT_THAT(parser.push(MarkedView("p>")), ElementsAre(content(" <top>")));
  EXPECT_THAT(parser.push(MarkedView(R"(<tool_call>{"name": "f"}</tool_call)")), ElementsAre());
  EXPECT_THAT(parser.push(MarkedView(">")), ElementsAre(call("f", "{}")));
}

TEST_F(ResponseParsing, ADelimiterMayBeAsLongAsTheLimitWhereverItIsCut) {
  use_builtin(kXml);
  const auto parse_with_delimiter_of = [&](size_t bytes) {
    const std::string_view tags = "<tool_call><function=f>";
    return parse("é<tool_call>" + std::string(bytes - tags.size(), ' ') + "<function=f></function>");
  };
  EXPECT_THAT(parse_with_delimiter_of(512), ElementsAre(content("é"), call("f", "{}")));
  EXPECT_THAT(parse_with_delimiter_of(513), ElementsAre(content("é<tool_call>"), call("f", "{}")));
}

TEST_F(ResponseParsing, WhatIsNoCallStaysContent) {
  use_builtin(kHermes);
  for (const char* body : {"{", "[]", R"({"name": 1})", R"({"name": "f", "arguments": [1]})", R"({"name": "f} )"}) {
    const std::string answer = fmt::format("a <tool_call>{}</tool_call> b", body);
    EXPECT_THAT(parse(answer), ElementsAre(content(answer)));
  }
  use_builtin("Environment: ipython");
  EXPECT_THAT(parse(R"({"name": "Ada", "age": 3})"), ElementsAre(content(R"({"name": "Ada", "age": 3})")));
}

TEST_F(ResponseParsing, ACallNeedsNoClosingTagUnlessItWasCutShort) {
  use_builtin(kXml);
  const std::string answer = "<function=f><parameter=s>a</parameter>";
  EXPECT_THAT(parse(answer), ElementsAre(call("f", R"({"s": "a"})")));
  EXPECT_THAT(parse(answer, /*is_cut_short=*/true), ElementsAre(content(answer)));
}

TEST_F(ResponseParsing, AnArgumentMayQuoteTheClosingTagOrComeAsAString) {
  use_builtin(kHermes);
  EXPECT_THAT(
      parse(R"(<tool_call>{"name": "f", "arguments": {"s": "\"</tool_call>\\"}}</tool_call>)"
            R"(a<tool_call>{"name": "g", "arguments": "{\"z\": 1.50, \"a\": 1}"}</tool_call>)"),
      ElementsAre(call("f", R"({"s": "\"</tool_call>\\"})"), content("a"), call("g", R"({"z": 1.50, "a": 1})")));
}

TEST_F(ResponseParsing, TheSchemaGivesBareValuesTheirTypes) {
  use_builtin(kXml);
  const std::vector<std::array<std::string, 3>> cases = {{"s", "  true\n", R"("  true\n")"},
                                                         {"n", " 7", "7"},
                                                         {"n", "seven", R"("seven")"},
                                                         {"b", "True", "true"},
                                                         {"e", "1", R"("1")"},
                                                         {"o", R"({"a": []})", R"({"a": []})"},
                                                         {"m", "None", "null"},
                                                         {"m", "1", R"("1")"},
                                                         {"unknown", "[1]", "[1]"},
                                                         {"unknown", "a", R"("a")"}};
  for (const auto& [name, text, json] : cases) {
    EXPECT_THAT(parse(fmt::format("<function=f>\n<parameter={}>\n{}\n</parameter>\n</function>", name, text)),
                ElementsAre(call("f", fmt::format(R"({{"{}": {}}})", name, json))));
  }
}

TEST_F(ResponseParsing, FollowsADescriptionInTransformersForm) {
  use(Json::parse(R"~({"defaults": {"role": "assistant"}, "start_anchor": ["[bot]", "[result]"], "fields": {
      "thinking": {"open": ["(", "(("], "close_pattern": "\\)+", "repeats": true, "join": "|"},
      "content": {"close": "[end]", "content_args": {"strip": false}},
      "tool_calls": {"open_pattern": "@(?P<tool>\\w+)\\n", "close": "@", "repeats": true, "content": "kv-lines",
        "content_args": {"kv_sep": "=", "value_parser": {"name": "json", "args": {"allow_non_json": true}}},
        "transform": {"type": "function", "function": {"name": "{tool}", "arguments": "{content}"}}}}})~"));
  setup.begun_answer = setup.description->begun_answer("[bot]old[result]((seen ");
  EXPECT_THAT(parse("a))(b) c @f\nx = [1]\ny = z\n@[end]"),
              ElementsAre(reasoning("a|b"), content(" c "), call("f", R"({"x": [1], "y": "z"})")));

  use(Json::parse(R"({"fields": {"tool_calls": {"open": "!", "content": "json", "transform_each": true,
      "transform": {"function": {"name": "{tool}", "arguments": "{with.all}"}}}}})"));
  setup.begun_answer.clear();
  EXPECT_THAT(parse(R"(dropped![{"tool": "f", "with": {"all": {}}}, {"tool": "g", "with": {"all": {"a": 1}}}])"),
              ElementsAre(call("f", "{}"), call("g", R"({"a": 1})")));
}

TEST_F(ResponseParsing, RefusesADescriptionThatItCannotFollow) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"version": 2})", "version 2"},
      {R"({"fields": {}})", "no fields"},
      {R"({"fields": {"citations": {}}})", "'citations'"},
      {R"({"fields": {"content": {"novel": 1}}})", "'novel'"},
      {R"({"fields": {"content": {"close": ""}}})", "empty"},
      {R"({"fields": {"content": {"open_pattern": "("}}})", "malformed"},
      {R"({"fields": {"content": {}, "thinking": {}}})", "more than one"},
      {R"({"fields": {"tool_calls": {"open": "[", "content": "python-call-list"}}})", "'python-call-list'"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT([&] { use(Json::parse(each.first)); }, FailsWith(ErrorKind::BadInput, each.second));
  }
}

TEST_F(ResponseParsing, PatternsThatMatchNothingOrBacktrackLoseNoText) {
  const std::string answer = std::string(60, 'a') + "!";
  for (const char* description :
       {R"({"fields": {"content": {"close_pattern": "x*"}}})",
        R"({"fields": {"content": {}, "thinking": {"open_pattern": "", "close_pattern": ""}}})",
        R"~({"fields": {"content": {"close_pattern": "(a|aa)+(b|c)"}}})~"}) {
    use(Json::parse(description));
    const AnswerParts parts = parse_pieces(setup, {MarkedView(answer)});
    ASSERT_EQ(parts.size(), 1) << description;
    EXPECT_EQ(replace_all(parts[0].text, "\n", ""), answer);
  }
}

// These would run for hours if the time were quadratic.
TEST_F(ResponseParsing, ReadsLongAnswersThatNeverSettle) {
  use_builtin(std::string("</think>") + kXml);
  for (const auto& [start, repeated] :
       {std::pair("<tool_call>", " "), {"<function=f>", "<parameter=s>"}, {"", "<function="}}) {
    std::vector<MarkedView> pieces(100'000, MarkedView(repeated));
    pieces.front() = MarkedView(start);
    pieces.back() = MarkedView("</function><function=g></function>");
    EXPECT_EQ(parse_pieces(setup, pieces).back().kind, AnswerPart::Kind::ToolCall) << repeated;
  }
}

}  // namespace
}  // namespace lockstep::test
