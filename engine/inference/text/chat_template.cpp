#include "engine/inference/text/chat_template.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <iterator>
#include <optional>
#include <set>

#include "engine/base/excerpt.h"
#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/jinja/builtins.h"
#include "engine/inference/text/jinja/evaluator.h"
#include "engine/inference/text/jinja/parser.h"
#include "engine/inference/text/jinja/work.h"
#include "engine/inference/text/tokenizer_settings.h"
#include "engine/os/model_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using jinja::Value;

constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr size_t kMaxCauseBytes = 1000;
constexpr int64_t kMaxSampleWork = int64_t{64} << 20;  // For all samples. Published templates need a few hundredths.
constexpr std::array kUsualRoles = {"system",  "developer",   "user",        "assistant", "tool",  "function",
                                    "ipython", "observation", "environment", "model",     "human", "bot"};

struct Source {
  fs::path file;
  std::string text;
};

std::optional<Source> find_source(const fs::path& folder) {
  if (const fs::path file = folder / kTemplateFile; is_listed(file)) {
    Source source{file, read_model_file(file)};
    if (source.text.find_first_not_of(" \t\r\n") != std::string::npos) return source;
  }
  const Json settings = read_tokenizer_config(folder);
  const Json& templates = optional_member(settings, "chat_template");
  std::string text =
      templates.is_string() ? templates.get<std::string>() : string_member(templates, "default").value_or("");
  for (const Json& named : templates) {
    if (string_member(named, "name") == "default") text = string_member(named, "template").value_or(text);
  }
  return text.empty() ? std::nullopt : std::optional(Source{tokenizer_config_file(folder), text});
}

jinja::Variables read_special_tokens(const TokenizerSettings& settings,
                                     const std::map<std::string, std::string>& named_tokens) {
  jinja::Variables variables;
  for (const auto& [name, token] : settings.values.items()) {
    const auto text = token_text(token);
    if (text && name.ends_with("_token")) variables.emplace(name, Value(*text));
  }
  for (const auto& [name, text] : named_tokens) variables[name] = Value(text);
  return variables;
}

/// The usual roles, and each word that stands in quotes in the template, since it may be a role of its own.
std::set<std::string> find_roles(std::string_view source) {
  std::set<std::string> roles(kUsualRoles.begin(), kUsualRoles.end());
  const auto is_word_part = [](char32_t code) { return code == '_' || (code < 0x80 && std::isalnum(int(code)) != 0); };
  for (size_t at = 0; (at = source.find_first_of("'\"", at)) != std::string_view::npos;) {
    const char quote = source[at++];
    const std::string_view rest = utf8::trim_start(source.substr(at), is_word_part);
    const std::string_view word(source.begin() + at, rest.begin());
    if (!word.empty() && rest.starts_with(quote)) roles.emplace(word);
  }
  return roles;
}

/// A role that the template knows counts as its own text, since many write a token as '<|' + role + '|>'.
Value to_value(std::span<const ChatMessage> messages, const std::set<std::string>& roles) {
  jinja::List list;
  for (const auto& [role, content] : messages) {
    list.emplace_back(jinja::Dict{{Value("role"), Value(MarkedText(role, /*marked=*/!roles.contains(role)))},
                                  {Value("content"), Value(MarkedText(content, /*marked=*/true))}});
  }
  return Value(std::move(list));
}

}  // namespace

struct ChatTemplate::Program {
  fs::path file;
  jinja::Variables special_tokens;
  jinja::Block statements;
  std::set<std::string> roles;
};

bool ChatTemplate::exists_in(const fs::path& folder) { return find_source(folder).has_value(); }

ChatTemplate::ChatTemplate(const fs::path& folder, const std::map<std::string, std::string>& named_tokens) {
  const std::optional<Source> source = find_source(folder);
  if (!source) {
    throw bad_input("The model in {} has no chat template, so it can only continue a plain prompt.", folder.string());
  }
  const TokenizerSettings settings(folder);
  Program program{source->file};
  try {
    program.special_tokens = read_special_tokens(settings, named_tokens);
    program.statements = jinja::parse(source->text);
    program.roles = find_roles(source->text);
  } catch (const Error& error) {
    throw bad_input("Cannot read the chat template in {}: {}.", source->file.string(),
                    excerpt(error.what(), kMaxCauseBytes));
  }
  program_ = std::make_unique<Program>(std::move(program));
}

ChatTemplate::~ChatTemplate() = default;

MarkedText ChatTemplate::render(std::span<const ChatMessage> messages) const {
  if (messages.empty()) throw bad_input("A conversation needs at least one message.");
  try {
    jinja::Variables variables = program_->special_tokens;
    variables["messages"] = to_value(messages, program_->roles);
    variables["add_generation_prompt"] = Value(true);
    variables["tools"] = variables["documents"] = Value();
    return jinja::render(program_->statements, std::move(variables));
  } catch (const jinja::Refusal& refusal) {
    throw bad_input("The model's chat template refuses this conversation: {}", refusal.what());
  } catch (const Error& error) {
    throw bad_input("The chat template in {} fails on this conversation: {}.", program_->file.string(),
                    excerpt(error.what(), kMaxCauseBytes));
  }
}

std::set<std::string> ChatTemplate::render_samples() const {
  const jinja::WorkLimit limit(kMaxSampleWork);
  const ChatMessage question{"user", "a"};
  const ChatMessage answer{"assistant", "b"};
  std::set<std::string> samples;
  std::vector<std::string> roles(kUsualRoles.begin(), kUsualRoles.end());  // First, while there is work left.
  std::ranges::copy_if(program_->roles, std::back_inserter(roles),
                       [](const std::string& role) { return std::ranges::count(kUsualRoles, role) == 0; });
  for (const std::string& role : roles) {
    const ChatMessage message{role, "c"};
    const std::array<std::vector<ChatMessage>, 3> conversations = {
        {{message, question}, {question, message, question}, {question, answer, message}}};
    for (const std::vector<ChatMessage>& conversation : conversations) {
      try {
        samples.insert(render(conversation).bytes());
      } catch (const Error&) {
        continue;  // Templates refuse the roles that they do not know, and most orders of those that they do.
      }
    }
  }
  return samples;
}

}  // namespace lockstep
