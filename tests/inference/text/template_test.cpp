#include <algorithm>

#include <nlohmann/json.hpp>

#include "engine/inference/text/chat_template.h"
#include "engine/inference/text/jinja/evaluator.h"
#include "engine/inference/text/jinja/parser.h"
#include "engine/inference/text/jinja/work.h"
#include "engine/inference/text/tokenizer.h"
#include "engine/os/files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using namespace std::string_literals;
using jinja::Value;
using test::FailsWith;
using OrderedJson = nlohmann::ordered_json;

Value to_value(const OrderedJson& json) {
  if (json.is_null()) return {};
  if (json.is_boolean()) return Value(json.get<bool>());
  if (json.is_string()) return Value(json.get<std::string>());
  jinja::List items;
  jinja::Dict entries;
  for (const auto& [key, part] : json.items()) {
    items.push_back(to_value(part));
    entries.emplace_back(Value(key), items.back());
  }

  return json.is_object() ? Value(entries) : Value(items);
}

std::string render(const std::string& source, const OrderedJson& given = OrderedJson::object()) {
  jinja::Variables variables;
  for (const auto& [name, value] : given.items()) variables[name] = to_value(value);
  return jinja::render(jinja::parse(source), variables).bytes();
}

uint64_t fnv1a(std::string_view text) {
  uint64_t state = 0xCBF29CE484222325;
  for (const char byte : text) state = (state ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return state;
}

std::string repeated(std::string_view part, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += part;
  return text;
}

OrderedJson read_template_goldens() { return OrderedJson::parse(read_file(test::fixture("reference/templates.json"))); }

TEST(Jinja, RendersOrFailsAsTransformersDoes) {
  const OrderedJson goldens = read_template_goldens();
  const OrderedJson& variables = goldens.at("conversations").at(0);
  ASSERT_FALSE(goldens.at("snippets").empty());
  for (const OrderedJson& snippet : goldens.at("snippets")) {
    const std::string source = snippet.at("template");
    SCOPED_TRACE(source);
    if (snippet.at("text").is_null()) {
      EXPECT_THROW(render(source, variables), Error);
    } else {
      EXPECT_NO_THROW(EXPECT_EQ(render(source, variables), snippet.at("text").get<std::string>()));
    }
  }
}

TEST(Jinja, RendersPublishedTemplatesAsTransformersDoes) {
  const auto folder = test::optional_material("chat-templates");
  if (!folder) GTEST_SKIP() << "The published chat templates are not beside the checkout.";
  const OrderedJson goldens = read_template_goldens();
  for (const auto& [file, hashes] : goldens.at("published").items()) {
    const std::string source = goldens.at("prelude").get<std::string>() + read_file(*folder / file);
    for (size_t i = 0; i < hashes.size(); ++i) {
      const OrderedJson& variables = goldens.at("conversations").at(i);
      if (hashes.at(i).is_null()) {
        EXPECT_THROW(render(source, variables), Error) << file << ", conversation " << i;
      } else {
        const std::string text = render(source, variables);
        EXPECT_EQ(fnv1a(text), hashes.at(i).get<uint64_t>()) << file << ", conversation " << i << ":\n" << text;
      }
    }
  }
}

TEST(Jinja, ErrorsNameTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\n\n{{ a.b }}", "line 3: the undefined 'a' has no parts"},
      {"\n{{ 1 | wordwrap }}", "line 2: the filter 'wordwrap' is not supported"},
      {"{% include 'other' %}", "line 1: the tag 'include' is out of place or not supported"},
      {"{% for x in y %}\na", "line 2: the tag 'endfor' is missing"},
      {"{{ 'a'.encode() }}", "the string method 'encode' is not supported"},
      {"{% for x in [1] recursive %}{{ loop['(recursion)'](1) }}{% endfor %}", "a loop is called through `loop`"},
      {"{{ 1 2 }}", "expected the end of the tag, found '2'"},
      {"{{ 9223372036854775807 + 1 }}", "beyond 64 bits"},
      {"\xFF", "not UTF-8"},
  };
  for (const auto& sample : cases) {
    EXPECT_THAT([&] { render(sample.first); }, FailsWith(ErrorKind::BadInput, sample.second));
  }
}

TEST(Jinja, BoundsWorkDepthAndSize) {
  const auto growing = [](const std::string& step) {
    return "{% set ns = namespace(x='a') %}{% for i in range(999) %}{% set ns.x = " + step + " %}{% endfor %}";
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "more work"},
      {"{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(30) }}", "more work"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests deeper"},
      {"{{ " + repeated("(", 50'000) + " }}", "nests deeper"},
      {"{{ " + repeated("not ", 50'000) + "1 }}", "nests deeper"},
      {"{{ 1" + repeated("+1", 50'000) + " }}", "nests deeper"},
      {repeated("{% if 1 %}", 20'000), "nests deeper"},
      {growing("[ns.x]"), "nests deeper"},
      {growing("[ns.x, ns.x]"), "beyond the limit"},
      {growing("ns.x + ns.x"), "beyond the limit"},
      {growing("ns"), "a namespace cannot be put into another"},
      {growing("[{'a': ns}]"), "a namespace cannot be put into another"},
      {"{{ range(10000000000) }}", "beyond the limit"},
      {"{{ 'abcdefgh' * 10000000000 }}", "beyond the limit"},
      {"{{ ('a' * 99999) | replace('a', 'b' * 99999) }}", "beyond the limit"},
      {"{% set x = 'a' * 999999 %}{% for i in range(999) %}{{ x }}{% endfor %}", "beyond the limit"},
      {"{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "nests deeper"},
      {"{% macro f() %}{{ caller() }}{% call f() %}{% endcall %}{% endmacro %}{{ f(caller=dict) }}", "nests deeper"},
      {"{% set " + repeated("(", 50'000) + " %}", "nests deeper"},
      {"{{ 2 ** 64 }}", "beyond 64 bits"},
      {"{{ '%999999999s' % 'a' }}", "beyond the limit"},
      {"{{ '{:.999999999f}'.format(1.0) }}", "more than 1000 digits"},
      {"{{ [1] | batch(10000000000, 0) }}", "beyond the limit"},
      {"{{ [1] | slice(10000000000) }}", "beyond the limit"},
      {repeated("x", 300'000), "longer than"},
  };
  for (const auto& sample : cases) {
    EXPECT_THAT([&] { render(sample.first); }, FailsWith(ErrorKind::BadInput, sample.second))
        << sample.first.substr(0, 120);
  }
}

// Each has small operands and a small result.
TEST(Jinja, CountsTheWorkThatAStepHides) {
  const std::string keys =
      "{% set ns = namespace(a=1, b=2, c=1, d=2) %}{% for i in range(12) %}"
      "{% set a, b, c, d = {ns.a: 0, ns.b: 0}, {ns.a: 0, ns.b: 1}, {ns.d: 0, ns.c: 0}, {ns.d: 1, ns.c: 0} %}"
      "{% set ns.a = a %}{% set ns.b = b %}{% set ns.c = c %}{% set ns.d = d %}{% endfor %}{{ ns.a == ns.c }}";
  for (const std::string& source :
       {"{{ '' | indent(30000000) }}"s, "{{ ('a' * 50000) | first }}"s,
        "{{ ('a' * 9000) | selectattr('x' * 3000) | list }}"s, keys, "{{ ([[1]] * 1000) | sum(start=[]) | length }}"s,
        "{{ ('{0!r:.0}' * 999).format('a' * 9999) }}"s, "{{ ('%(a).0r' * 999) % {'a': 'a' * 9999} }}"s}) {
    const jinja::WorkLimit limit(2'000'000);
    EXPECT_THAT([&] { render(source); }, FailsWith(ErrorKind::BadInput, "more work")) << source;
  }
}

TEST(Jinja, SlicesALongText) {
  EXPECT_EQ(render("{{ x[:2] ~ x[-1] }}", {{"x", "é" + std::string(600'000, 'a') + "ß"}}), "éaß");
}

TEST(Jinja, AnyCutOfATemplateRendersOrIsBadInput) {
  const OrderedJson goldens = read_template_goldens();
  int refused = 0;
  for (const OrderedJson& snippet : goldens.at("snippets")) {
    const std::string source = snippet.at("template");
    for (size_t cut = 0; cut < source.size(); ++cut) {
      for (const std::string& damaged : {source.substr(0, cut), std::string(source).erase(cut, 1)}) {
        try {
          render(damaged, goldens.at("conversations").at(0));
        } catch (const Error& error) {
          ASSERT_EQ(error.kind(), ErrorKind::BadInput) << damaged;
          ++refused;
        }
      }
    }
  }
  EXPECT_GT(refused, 0);
}

std::string ask(const std::filesystem::path& folder, const std::string& role = "user") {
  return ChatTemplate(folder).render(std::vector<ChatMessage>{{role, " Hi "}}).bytes();
}

TEST(ChatTemplate, RendersAConversationWithOneBos) {
  const std::string text = ask(test::fixture("llama"));
  EXPECT_EQ(text, "<s><|user|>\nHi</s><|assistant|>\n");
  EXPECT_EQ(std::ranges::count(Tokenizer(test::fixture("llama")).encode(text, SpecialTokens::Without), 1), 1);
}

TEST(ChatTemplate, AVeryLongConversationIsWithinTheLimits) {
  const test::TempFolder folder;
  folder.write("chat_template.jinja",
               "{% for m in messages %}{{ '<' + messages[loop.index0].content | trim + '>' }}"
               "{% if loop.index == messages | length %}.{% endif %}{% endfor %}");
  const std::vector<ChatMessage> messages(4000, {"user", std::string(1000, 'a')});
  EXPECT_EQ(ChatTemplate(folder.path()).render(messages).size(), 4000 * 1002 + 1);
}

TEST(ChatTemplate, PassesOnARefusal) {
  EXPECT_THAT([] { ask(test::fixture("llama"), "critic"); },
              FailsWith(ErrorKind::BadInput, "refuses this conversation: Unknown role: critic"));
  EXPECT_THAT([] { ChatTemplate(test::fixture("llama")).render({}); },
              FailsWith(ErrorKind::BadInput, "at least one message"));
}

TEST(ChatTemplate, ReadsEachPlaceThatHoldsOne) {
  const test::TempFolder folder;
  folder.write("special_tokens_map.json", R"({"eos_token": "E"})");
  folder.write("tokenizer_config.json",
               R"({"chat_template": "{{ bos_token ~ eos_token }}", "bos_token": {"content": "B"}})");
  EXPECT_EQ(ask(folder.path()), "BE");
  folder.write(
      "tokenizer_config.json",
      R"({"chat_template": [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "x"}]})");
  EXPECT_EQ(ask(folder.path()), "plain");
  folder.write("chat_template.jinja", "own file");
  EXPECT_EQ(ask(folder.path()), "own file");
}

TEST(ChatTemplate, AnUnsetOneHidesNoOther) {
  const test::TempFolder folder;
  folder.write("chat_template.jinja", "\n");
  folder.write("tokenizer_config.json", R"({"chat_template": {"default": "named"}})");
  EXPECT_EQ(ask(folder.path()), "named");
  for (const char* unset : {"null", R"("")", "[]", "{}"}) {
    folder.write("tokenizer_config.json", R"({"chat_template": )"s + unset + "}");
    EXPECT_FALSE(ChatTemplate::exists_in(folder.path())) << unset;
  }
}

TEST(ChatTemplate, CannotPutAnotherFileIntoAPrompt) {
  const test::TempFolder folder;
  folder.write("secret", "words");
  const std::filesystem::path model = folder.write("model/config.json", "{}").parent_path();
  std::filesystem::create_symlink("../secret", model / "chat_template.jinja");
  EXPECT_THAT([&] { ask(model); }, FailsWith(ErrorKind::BadInput, "outside the model's folder"));
}

TEST(ChatTemplate, NamesAMissingOrMalformedOne) {
  EXPECT_TRUE(ChatTemplate::exists_in(test::fixture("llama")));
  EXPECT_FALSE(ChatTemplate::exists_in(test::fixture("gpt2")));
  EXPECT_THAT([] { ask(test::fixture("gpt2")); }, FailsWith(ErrorKind::BadInput, "has no chat template"));
  const test::TempFolder folder;
  folder.write("chat_template.jinja", "\n{% if %}");
  EXPECT_THAT([&] { ask(folder.path()); },
              FailsWith(ErrorKind::BadInput, "chat_template.jinja: line 2: expected a value"));
}

}  // namespace
}  // namespace lockstep
