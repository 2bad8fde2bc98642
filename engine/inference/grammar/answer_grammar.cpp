#include "engine/inference/grammar/answer_grammar.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/format.h>

#include "engine/base/json_view.h"
#include "engine/base/strings.h"
#include "engine/inference/grammar/pattern.h"
#include "engine/inference/grammar/schema.h"

namespace lockstep {
namespace {

/// In a row. Without a limit, a model that is at a loss would write nothing else.
constexpr int kMostBlanks = 32;
constexpr std::string_view kAnyObject = R"({"type": "object"})";

/// A node of a structural tag, as JSON.
using Node = std::string;

JsonObjectWriter node_of(std::string_view type) { return JsonObjectWriter().add("type", to_json_string(type)); }
std::string list_of(const std::vector<std::string>& items) { return fmt::format("[{}]", fmt::join(items, ",")); }

Node literal(std::string_view text) { return node_of("const_string").add("value", to_json_string(text)).text(); }
Node matching(std::string_view pattern) { return node_of("regex").add("pattern", to_json_string(pattern)).text(); }
Node in_turn(const std::vector<Node>& nodes) { return node_of("sequence").add("elements", list_of(nodes)).text(); }
Node either(const std::vector<Node>& nodes) { return node_of("or").add("elements", list_of(nodes)).text(); }
Node maybe(const Node& node) { return node_of("optional").add("content", node).text(); }
Node blanks() { return matching(R"([ \n]{0,2})"); }

/// One or more. It names `node` once, which may be large.
Node separated(const Node& node, std::string_view separator) {
  const std::string tag = node_of("tag").add("begin", R"("")").add("content", node).add("end", R"("")").text();
  return node_of("tags_with_separator")
      .add("tags", list_of({tag}))
      .add("separator", to_json_string(separator))
      .add("at_least_one", "true")
      .text();
}

Node text_without(std::initializer_list<std::string_view> excluded) {
  std::vector<std::string> strings;
  for (const std::string_view text : excluded) {
    if (!text.empty()) strings.push_back(to_json_string(text));
  }
  return node_of("any_text").add("excludes", list_of(strings)).text();
}

Node fitting(std::string_view schema, ArgumentStyle style) {
  constexpr std::array kStyles = {"json", "qwen_xml", "minimax_xml", "glm_xml", "gemma"};
  return node_of("json_schema")
      .add("json_schema", enforceable_schema(schema, style))
      .add("style", to_json_string(kStyles.at(static_cast<size_t>(style))))
      .add("max_whitespace_cnt", std::to_string(kMostBlanks))
      .text();
}

Node any_of_strings(std::string_view list) {
  std::vector<Node> choices;
  for (const JsonView choice : JsonView::checked(list, "The list of choices").elements()) {
    if (!choice.is_string()) throw bad_input("Each choice must be a string.");
    choices.push_back(literal(choice.string()));
  }
  if (choices.empty()) throw bad_input("There must be at least one choice.");
  return either(choices);
}

Node formatted(const OutputFormat& format) try {
  if (format.kind == OutputFormat::Kind::Choice) return any_of_strings(format.source);
  if (format.kind == OutputFormat::Kind::JsonSchema)
    return in_turn({blanks(), fitting(format.source, ArgumentStyle::JsonObject)});
  check_pattern_size(format.source);
  return matching(format.source);
} catch (const Error& error) {
  throw UnsupportedOption("response_format", error.what());
}

Node call_of(const std::string& name, std::string_view schema, const CallSyntax& syntax) try {
  std::vector<Node> heads{literal(replace_all(syntax.head, "{name}", name))};
  if (!syntax.other_head.empty()) heads.push_back(literal(replace_all(syntax.other_head, "{name}", name)));
  return in_turn({either(heads), fitting(schema, syntax.style), literal(syntax.tail)});
} catch (const Error& error) {
  throw UnsupportedOption("tools", fmt::format("in the tool {}: {}", name, error.what()));
}

/// A call of any tool that the request allows. One that is not strict takes any arguments.
Node any_call(const ChatOptions& chat, const CallSyntax& syntax) {
  const std::set strict(chat.strict_tools.begin(), chat.strict_tools.end());
  std::vector<Node> calls;
  for (const JsonView tool : JsonView::checked(chat.tools, "The list of tools").elements()) {
    const JsonView function = tool.member("function").value();
    const std::string name = function.member("name").value().string();
    if (!chat.required_tool.empty() && name != chat.required_tool) continue;
    const std::optional<JsonView> schema = function.member("parameters");
    const std::string_view own = schema && schema->is_object() ? schema->text() : R"({"properties": {}})";
    calls.push_back(call_of(name, strict.contains(name) ? own : kAnyObject, syntax));
  }
  return either(calls);
}

Node all_calls(const ChatOptions& chat, const CallSyntax& syntax) {
  const bool several = chat.parallel_tool_calls && !syntax.stands_alone;
  const Node call = any_call(chat, syntax);
  const Node list =
      in_turn({literal(syntax.opening), several && syntax.separator ? separated(call, *syntax.separator) : call,
               literal(syntax.closing)});
  return several && !syntax.separator ? separated(in_turn({list, blanks()}), "") : list;
}

/// All after the reasoning.
Node body_of(const GenerationOptions& options, const AnswerSyntax& syntax) {
  const auto as_content = [&](const Node& node) { return in_turn({literal(syntax.content_opening), node}); };
  if (!syntax.calls) return as_content(formatted(options.format));
  const CallSyntax& call = *syntax.calls;
  Node calls = all_calls(options.chat, call);
  if (options.chat.tool_choice == ToolChoice::Required) return calls;
  if (options.format.kind != OutputFormat::Kind::Text) return either({as_content(formatted(options.format)), calls});
  // Without any delimiter, only its first character tells text from a call.
  if (call.stands_alone && syntax.content_opening.empty()) return either({matching(R"([^{\s][\s\S]*)"), calls});
  // Text that ends in the middle of an opening could not go on, so it never holds the opening's first tag.
  const std::string_view tag = call.opening.substr(0, call.opening.find_first_of(">]") + 1);
  const Node text = as_content(text_without({tag, call.other_opening}));
  return call.stands_alone ? either({text, calls}) : in_turn({text, maybe(calls)});
}

std::string delimiters_of(const AnswerSyntax& syntax) {
  const ReasoningSyntax reasoning = syntax.reasoning.value_or(ReasoningSyntax{});
  const CallSyntax call = syntax.calls.value_or(CallSyntax{});
  const std::string_view quote = call.style == ArgumentStyle::Gemma ? R"(<|"|>)" : "";
  const std::string_view keys = call.style == ArgumentStyle::GlmXml ? "<arg_key></arg_key><arg_value></arg_value>" : "";
  const std::array all = {reasoning.opening,
                          reasoning.closing,
                          reasoning.next_message,
                          syntax.content_opening,
                          call.opening,
                          call.head,
                          call.other_head,
                          call.tail,
                          call.closing,
                          quote,
                          keys};
  std::string text;
  for (const std::string_view delimiter : all) text.append(delimiter).append("\n");
  return text;
}

}  // namespace

GrammarSource answer_grammar(const GenerationOptions& options, const AnswerSyntax& syntax) {
  if (!syntax.calls && options.format.kind == OutputFormat::Kind::Text) throw bad_input("Strict tools need a chat.");
  Node answer = body_of(options, syntax);
  if (const auto& reasoning = syntax.reasoning) {
    const Node thought =
        in_turn({literal(reasoning->opening), text_without({reasoning->closing}), literal(reasoning->closing),
                 reasoning->next_message.empty() ? blanks() : literal(reasoning->next_message)});
    answer = in_turn({syntax.begun.empty() ? maybe(thought) : thought, answer});
  }
  return {node_of("structural_tag").add("format", answer).text(), delimiters_of(syntax), syntax.begun,
          options.format.kind == OutputFormat::Kind::Text ? "tools" : "response_format"};
}

}  // namespace lockstep
