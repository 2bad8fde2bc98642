#include "engine/inference/text/response/builtin_formats.h"

#include <algorithm>
#include <array>

namespace lockstep::response {
namespace {

/// A chat template gets the first of each table whose marker it holds.
struct ReasoningFormat {
  std::string_view marker;
  std::string_view description;
  ReasoningSyntax syntax;
  std::string_view end;
  std::string_view content_opening;
};

struct CallFormat {
  std::string_view marker;
  std::string_view field;  ///< One that captures a name needs no transform: its content is the arguments.
  std::string_view any_call;
  std::string_view named_call;
  std::optional<CallSyntax> syntax;
};

// The anchors find only reasoning that the prompt has opened, so one description serves any framing of turns.
constexpr std::array kReasoningFormats = {
    // gpt-oss. A remark before a call counts as reasoning, since its template refuses a call that comes with both.
    ReasoningFormat{"<|channel|>analysis",
                    R"~({"fields": {
      "reasoning_content": {
        "open_pattern": "(?:<\\|start\\|>assistant)?<\\|channel\\|>(?:analysis|commentary) ?<\\|message\\|>",
        "close": "<|end|>"},
      "content": {
        "close_pattern": "(?:<\\|start\\|>assistant)?<\\|channel\\|>final ?<\\|message\\|>"}}})~",
                    {"<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant"},
                    "",
                    "<|channel|>final<|message|>"},
    // Muse Glimmer
    ReasoningFormat{"to=self<|message|>",
                    R"~({"fields": {
      "reasoning_content": {"open_pattern": "(?:<\\|start\\|>assistant)? ?to=self<\\|message\\|>", "close": "<|eom|>"},
      "content": {"close_pattern": "(?:<\\|start\\|>assistant|^)(?: ?to=[^\\s<]+)?<\\|message\\|>|<\\|eom\\|>"}}})~",
                    {" to=self<|message|>", "<|eom|>", "<|start|>assistant"},
                    "",
                    " to=user<|message|>"},
    // Gemma 4
    ReasoningFormat{"<|channel>thought",
                    R"~({"start_anchor_pattern": "(?=<\\|channel>thought\\n\\z)", "fields": {
      "reasoning_content": {"open": "<|channel>thought\n", "close": "<channel|>"}}})~",
                    {"<|channel>thought\n", "<channel|>"},
                    "<channel|>"},
    // Mistral
    ReasoningFormat{"[THINK]",
                    R"~({"fields": {"reasoning_content": {"open": "[THINK]", "close": "[/THINK]"}}})~",
                    {"[THINK]", "[/THINK]"}},
    // Qwen, DeepSeek, GLM and most others. Further on in an answer, the tag is only being talked about.
    ReasoningFormat{"</think>",
                    R"~({"start_anchor_pattern": "(?=<think>\\s*\\z)", "fields": {
      "reasoning_content": {"open_pattern": "^\\s*<think>", "close": "</think>"}}})~",
                    {"<think>", "</think>"},
                    "\n</think>\n\n"},
};

// In a tag pattern, (*COMMIT) ends the search at a tag that never closes, since no later one does either.
constexpr std::array kCallFormats = {
    // gpt-oss, which names the tool before or after the channel
    CallFormat{"<|channel|>commentary",
               R"~({
      "open_pattern": "(?:<\\|start\\|>assistant)?(?:<\\|channel\\|>\\w+)? ?to=functions\\.(?P<name>[^\\s<]+))~"
               R"~((?:[ \\w]|<\\|channel\\|>|<\\|constrain\\|>)*<\\|message\\|>",
      "close": ["<|call|>", "<|end|>"], "content": "json"})~",
               " to=functions", " to=functions.{name}<|channel|>commentary json<|message|>",
               CallSyntax{.head = " to=functions.{name}<|channel|>commentary json<|message|>",
                          .other_opening = "to=functions.",
                          .other_head = "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>",
                          .stands_alone = true}},
    // Muse Glimmer
    CallFormat{"<atem:invoke", R"~({
      "open_pattern": "(?:<atem:function_calls>\\s*)?<atem:invoke name=\"(?P<name>[^\"]+)\">",
      "close_pattern": "</atem:invoke>(?:\\s*</atem:function_calls>)?", "content": "xml-inline", "content_args": {
        "tag_pattern": "<atem:parameter name=\"(?P<key>[^\"<]+)\">(*COMMIT)(?P<value>.*?)</atem:parameter>"}})~",
               "", " to={name}<|message|><atem:function_calls>\n<atem:invoke name=\"{name}\">\n"},
    // Gemma 4
    CallFormat{"<|tool_call>", R"~({
      "open_pattern": "<\\|tool_call>call:(?P<name>[^\\s{<]+)", "close": "<tool_call|>",
      "content": "json", "content_args": {"unquoted_keys": true, "string_delims": [["<|\"|>", "<|\"|>"]]}})~",
               "<|tool_call>call:", "<|tool_call>call:{name}{",
               CallSyntax{.opening = "<|tool_call>",
                          .head = "call:{name}",
                          .closing = "<tool_call|>",
                          .style = ArgumentStyle::Gemma}},
    // MiniMax-M2
    CallFormat{"<minimax:tool_call>", R"~({
      "open_pattern": "(?:<minimax:tool_call>\\s*)?<invoke name=\"(?P<name>[^\"]+)\">",
      "close_pattern": "</invoke>(?:\\s*</minimax:tool_call>)?", "content": "xml-inline", "content_args": {
        "tag_pattern": "<parameter name=\"(?P<key>[^\"<]+)\">(*COMMIT)(?P<value>.*?)</parameter>"}})~",
               "<minimax:tool_call>\n<invoke name=\"", "<minimax:tool_call>\n<invoke name=\"{name}\">\n",
               CallSyntax{"<minimax:tool_call>", "\n<invoke name=\"{name}\">\n", "</invoke>", "\n</minimax:tool_call>",
                          "", ArgumentStyle::MiniMaxXml, "<invoke name="}},
    // GLM-4.5 to 4.7
    CallFormat{
        "<arg_key>", R"~({
      "open_pattern": "<tool_call>\\s*(?P<name>[^\\s<]+)", "close": "</tool_call>",
      "content": "xml-inline", "content_args": {
        "tag_pattern": "<arg_key>(?P<key>[^<]+)</arg_key>\\s*<arg_value>(*COMMIT)(?P<value>.*?)</arg_value>"}})~",
        "<tool_call>", "<tool_call>{name}",
        CallSyntax{
            .opening = "<tool_call>", .head = "{name}", .closing = "</tool_call>", .style = ArgumentStyle::GlmXml}},
    // Qwen3-Coder, Qwen3.5 and later, Nemotron 3. Only one line break frames a value, which may be indented code.
    CallFormat{"<parameter=", R"~({
      "open_pattern": "(?:<tool_call>\\s*)?<function=(?P<name>[^>\\n]+)>",
      "close_pattern": "</function>(?:\\s*</tool_call>)?", "content": "xml-inline", "content_args": {
        "tag_pattern": "<parameter=(?P<key>[^<>\\n]+)>\\n?(*COMMIT)(?P<value>.*?)\\n?</parameter>"}})~",
               "<tool_call>\n<function", "<tool_call>\n<function={name}>\n",
               CallSyntax{"<tool_call>", "\n<function={name}>\n", "</function>", "\n</tool_call>", std::nullopt,
                          ArgumentStyle::QwenXml, "<function="}},
    // DeepSeek-V3.1
    CallFormat{"<｜tool▁sep｜>", R"~({
      "open_pattern": "(?:<｜tool▁calls▁begin｜>)?<｜tool▁call▁begin｜>(?P<name>[^\\s<]+)<｜tool▁sep｜>",
      "close_pattern": "<｜tool▁call▁end｜>(?:<｜tool▁calls▁end｜>)?", "content": "json"})~",
               "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>",
               "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{name}<｜tool▁sep｜>",
               CallSyntax{"<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>", "<｜tool▁call▁end｜>",
                          "<｜tool▁calls▁end｜>", "", ArgumentStyle::JsonObject, "<｜tool▁call▁begin｜>"}},
    // Mistral, from Small 3.2 on
    CallFormat{"[ARGS]", R"~({
      "open_pattern": "\\[TOOL_CALLS\\](?P<name>[^\\s\\[]+)(?:\\[CALL_ID\\]\\w*)?\\[ARGS\\]",
      "close_pattern": "(?=\\[TOOL_CALLS\\])", "content": "json"})~",
               "[TOOL_CALLS]", "[TOOL_CALLS]{name}[ARGS]", CallSyntax{"[TOOL_CALLS]", "{name}[ARGS]"}},
    // Mistral before that
    CallFormat{"[TOOL_CALLS]", R"~({"open": "[TOOL_CALLS]", "content": "json"})~", R"([TOOL_CALLS][{"name": ")",
               R"([TOOL_CALLS][{"name": "{name}", "arguments":)",
               CallSyntax{"[TOOL_CALLS][", R"({"name": "{name}", "arguments": )", "}", "]", ", ",
                          ArgumentStyle::JsonObject, "[TOOL_CALLS]"}},
    // Granite 3. Version 3.1 often spells the tag out, whatever its template says.
    CallFormat{"<|tool_call|>", R"~({"open": ["<|tool_call|>", "<tool_call>"], "content": "json"})~",
               R"(<|tool_call|>[{"name": ")", R"(<|tool_call|>[{"name": "{name}", "arguments":)",
               CallSyntax{"<|tool_call|>[", R"({"name": "{name}", "arguments": )", "}", "]", ", ",
                          ArgumentStyle::JsonObject, "<tool_call>"}},
    // Hermes, Qwen2.5, Qwen3, Granite 4
    CallFormat{"<tool_call>", R"~({"open": "<tool_call>", "close": "</tool_call>", "content": "json"})~",
               "<tool_call>\n{\"name\": \"", "<tool_call>\n{\"name\": \"{name}\", \"arguments\":",
               CallSyntax{"<tool_call>", "\n{\"name\": \"{name}\", \"arguments\": ", "}", "\n</tool_call>"}},
    // Llama 3.1 to 3.3, whose call is the whole answer. Other JSON lacks "parameters", and so stays content.
    CallFormat{"Environment: ipython", R"~({
      "open_pattern": "(?:^|<\\|python_tag\\|>)\\s*(?=\\{\\s*\"(?:name|type)\"\\s*:)", "content": "json",
      "transform": {"name": "{content.name}", "arguments": "{content.parameters}"}})~",
               R"({"name": ")", R"({"name": "{name}", "parameters":)",
               CallSyntax{.head = R"({"name": "{name}", "parameters": )", .tail = "}", .stands_alone = true}},
};

}  // namespace

BuiltinFormat builtin_format_for(std::string_view chat_template) {
  const auto is_written = [&](const auto& format) { return chat_template.find(format.marker) != std::string::npos; };
  const auto* reasoning = std::ranges::find_if(kReasoningFormats, is_written);
  const auto* calls = std::ranges::find_if(kCallFormats, is_written);
  BuiltinFormat format;
  if (reasoning != kReasoningFormats.end()) {
    format.description = Json::parse(reasoning->description);
    format.openings.reasoning_end = reasoning->end;
    format.openings.content = reasoning->content_opening;
    format.reasoning = reasoning->syntax;
  }
  if (calls != kCallFormats.end()) {
    Json& field = format.description["fields"]["tool_calls"] = Json::parse(calls->field);
    if (calls->field.find("(?P<name>") != std::string::npos) {
      field["transform"] = {{"name", "{name}"}, {"arguments", "{content}"}};
    }
    format.openings.any_call = calls->any_call;
    format.openings.named_call = calls->named_call;
    format.calls = calls->syntax;
  }
  if (!format.description.is_null()) format.description["fields"].emplace("content", Json::object());
  return format;
}

}  // namespace lockstep::response
