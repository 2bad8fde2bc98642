#include "engine/inference/text/answer_format.h"

#include <gmock/gmock.h>

#include "engine/base/strings.h"
#include "engine/os/files.h"
#include "tests/inference/text/answers.h"
#include "tests/inference/text/grammars.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

class AnswerFormats : public testing::Test {
 protected:
  static constexpr const char* kTools = R"([
      {"type": "function", "function": {"name": "write", "description": "", "parameters": {"type": "object",
        "properties": {"text": {"type": "string"}, "digits": {"type": "string"}, "line": {"type": "integer"},
          "force": {"type": "boolean"}, "style": {"type": "object"}, "tags": {"type": "array"}}}}},
      {"type": "function", "function": {"name": "list-files", "description": "",
        "parameters": {"type": "object", "properties": {}}}}])";

  void load(const std::string& source, const std::string& settings = R"({"bos_token": "<s>", "eos_token": "</s>"})") {
    folder.write("chat_template.jinja", source);
    folder.write("tokenizer_config.json", settings);
    format.emplace(folder.path(), chat.emplace(folder.path()));
  }

  /// What the loaded template writes for these calls after its prompt, up to the token at which a model would stop.
  std::optional<std::string> written_answer(const std::vector<ToolCall>& calls, const ChatOptions& options) const {
    std::vector<ChatMessage> messages = {question[0], {.role = "assistant", .reasoning = "Hm.", .tool_calls = calls}};
    for (const ToolCall& each : calls) messages.push_back({.role = "tool", .content = "ok", .tool_call_id = each.id});
    const std::string prompt = chat->render(question, options).bytes();
    std::string text = chat->render(messages, options).bytes();
    if (!text.starts_with(prompt)) return std::nullopt;
    text.erase(0, prompt.size());
    for (const char* eos : {"<|im_end|>", "<|eot_id|>", "</s>", "<|call|>", "<|tool_response>", "<|observation|>",
                            "[e~[", "<|eot|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>"}) {
      text = text.substr(0, text.find(eos));
    }
    return text;
  }

  void expect_calls(std::string_view answer, const ChatOptions& options, const std::vector<ToolCall>& calls) const {
    SCOPED_TRACE(answer);
    const auto setup = format->parser_setup(chat->render(question, options).bytes(), options);
    AnswerParts parts = parse_at_every_cut(setup.value(), MarkedView(answer));
    if (answer.find("Hm.") != std::string::npos) {
      ASSERT_EQ(parts.at(0), reasoning("Hm."));
      parts.erase(parts.begin());
    }
    ASSERT_EQ(parts.size(), calls.size()) << testing::PrintToString(parts);
    for (size_t at = 0; at < calls.size(); ++at) {
      ASSERT_EQ(parts[at].tool, calls[at].name);
      EXPECT_EQ(Json::parse(parts[at].text), Json::parse(calls[at].arguments));
    }
  }

  /// They leave a model its own way of writing, but for Python's constants, its own ids and a long run of blanks.
  void expect_strict_tools_allow(std::string answer, ChatOptions options) const {
    for (const char* id : {R"(, "id": "aaaaaaaa1")", R"(, "id": "aaaaaaaa2")"}) answer = replace_all(answer, id, "");
    answer = replace_all(replace_all(answer, "True", "true"), std::string(8, ' '), "");
    options.parses_answer = true;
    options.strict_tools = {"write", "list-files"};
    const AnswerSyntax syntax = format->syntax(chat->render(question, options).bytes(), options);
    EXPECT_TRUE(TestGrammar({.chat = options}, syntax).fits(answer)) << answer;
  }

  auto checking(const ChatOptions& options) const {
    return [this, options] { format->check(question, options); };
  }

  const std::vector<ChatMessage> question = {{"user", "Go."}};
  TempFolder folder;
  std::optional<ChatTemplate> chat;
  std::optional<AnswerFormat> format;
};

TEST_F(AnswerFormats, ACallThatAPublishedTemplateWritesIsReadBackWhereverItIsCut) {
  const auto templates = optional_material("chat-templates");
  if (!templates) GTEST_SKIP() << "The published chat templates are not beside the checkout.";
  const std::vector<ToolCall> both = {
      {"aaaaaaaa1", "write", R"({"text": "  if a < b:\n    \"東京\" {x: 1}, \\\n", "digits": "12", "line": -3,
                                 "force": true, "style": {"b": 1.5, "a": ["x", null]}, "tags": []})"},
      {"aaaaaaaa2", "list-files", "{}"}};
  const std::set<std::string> without_tools = {"llama3", "deepseek-v3.1", "gemma-3", "mixtral",
                                               "phi-4",  "phi-4-mini",    "smollm3"};
  const std::set<std::string> with_one_call = {"llama3_1", "llama3_2", "llama-3.1", "gpt-oss"};
  for (const auto& entry : std::filesystem::recursive_directory_iterator(*templates)) {
    if (entry.path().extension() != ".jinja") continue;
    const std::string name = entry.path().stem();
    SCOPED_TRACE(name);
    load("{% macro strftime_now(format) %}today{% endmacro %}" + read_file(entry.path()));
    EXPECT_EQ(chat->shows_tools(), !without_tools.contains(name));
    // Granite 3 takes tools and writes no calls. DeepSeek does the opposite.
    if (name == "granite-3.3" || (without_tools.contains(name) && name != "deepseek-v3.1")) continue;
    const ChatOptions options{.tools = kTools, .reasons = name != "deepseek-v3.1"};
    const std::vector<ToolCall> calls(both.begin(), with_one_call.contains(name) ? both.begin() + 1 : both.end());
    const std::string answer = written_answer(calls, options).value();
    expect_calls(answer, options, calls);

    if (name != "muse-glimmer") expect_strict_tools_allow(answer, options);

    // A required call opens as the template's own calls do.
    for (const char* tool : {"write", ""}) {
      if (name == "muse-glimmer" && *tool == '\0') continue;
      const ChatOptions required{.tools = kTools, .tool_choice = ToolChoice::Required, .required_tool = tool};
      const std::string opening = format->parser_setup("", required).value().begun_answer;
      ASSERT_THAT(answer, testing::HasSubstr(opening));
      expect_calls(answer.substr(answer.find(opening) + opening.size()), required, calls);
    }
  }
}

TEST_F(AnswerFormats, RefusesWhatTheModelWouldIgnore) {
  load("{{ messages[0].content }}");
  EXPECT_THAT(checking({.tools = kTools}), FailsWith(ErrorKind::BadInput, "no place for tools"));
  EXPECT_THAT(checking({.reasons = true}), FailsWith(ErrorKind::BadInput, "does not reason"));
  EXPECT_NO_THROW(checking({.reasons = false})());
  EXPECT_FALSE(format->parser_setup("", {}));
  load("{{ tools }}<think>{# </think> #}");
  EXPECT_THAT(checking({.tools = kTools}), FailsWith(ErrorKind::BadInput, "how this model writes a call"));
  EXPECT_THAT(checking({.reasons = false}), FailsWith(ErrorKind::BadInput, "cannot switch reasoning off"));
}

TEST_F(AnswerFormats, ClosesReasoningThatTheTemplateOpensBeforeItBeginsAnAnswer) {
  load("{# <tool_call> </think> #}");
  MarkedText prompt("assistant<think>\n");
  format->begin_answer(prompt, {.tool_choice = ToolChoice::Required});
  EXPECT_EQ(prompt.bytes(), "assistant<think>\n\n</think>\n\n<tool_call>\n{\"name\": \"");
  prompt = MarkedText("assistant");
  format->begin_answer(prompt, {.prefill = "a"});
  EXPECT_EQ(prompt.bytes(), "assistanta");
  EXPECT_TRUE(prompt.view().is_marked(prompt.size() - 1));
}

TEST_F(AnswerFormats, PrefersTheModelsOwnDescriptionIfItCanBeFollowed) {
  const std::vector<ToolCall> calls = {{"", "list-files", "{}"}};
  load("{{ tools }}<tool_call>",
       R"({"response_template": {"fields": {"tool_calls": {"open": "!", "content": "json"}}}})");
  expect_calls(R"(!{"name": "list-files"})", {.tools = kTools}, calls);
  load("{{ tools }}<tool_call>", R"({"response_template": {"version": 2}})");
  expect_calls(R"(<tool_call>{"name": "list-files"})", {.tools = kTools}, calls);
  load("{{ tools }}", R"({"response_template": {"version": 2}})");
  EXPECT_THAT(checking({.tools = kTools}), FailsWith(ErrorKind::BadInput, "response_template: version 2"));
}

TEST_F(AnswerFormats, ToolsChooseTheTemplateThatIsNamedForThem) {
  load("", R"({"chat_template": [{"name": "default", "template": "plain"},
                                 {"name": "tool_use", "template": "<tool_call>{{ tools | length }}"}]})");
  EXPECT_EQ(chat->render(question).bytes(), "plain");
  EXPECT_EQ(chat->render(question, {.tools = kTools}).bytes(), "<tool_call>2");
  EXPECT_NO_THROW(checking({.tools = kTools})());
}

TEST_F(AnswerFormats, ArgumentsAreAnObjectInTheirOrderUnlessTheTemplateNeedsAString) {
  const std::vector<ChatMessage> messages = {
      {.role = "assistant", .tool_calls = {{"", "f", R"({"z":1.50,"a":"\u00e9"})"}}}};
  load("{{ messages[0].tool_calls[0].function.arguments | tojson }}");
  EXPECT_EQ(chat->render(messages).bytes(), R"({"z": 1.5, "a": "é"})");
  load("{{ '' + messages[0].tool_calls[0].function.arguments }}");
  EXPECT_EQ(chat->render(messages).bytes(), messages[0].tool_calls[0].arguments);
}

}  // namespace
}  // namespace lockstep::test
