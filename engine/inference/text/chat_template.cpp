#include "engine/inference/text/chat_template.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <exception>
#include <iterator>
#include <optional>
#include <set>

#include "engine/base/excerpt.h"
#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/chat_variables.h"
#include "engine/inference/text/jinja/builtins.h"
#include "engine/inference/text/jinja/evaluator.h"
#include "engine/inference/text/jinja/parser.h"
#include "engine/inference/text/jinja/work.h"
#include "engine/inference/text/tokenizer_settings.h"
#include "engine/os/model_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr size_t kMaxCauseBytes = 1000;
constexpr int64_t kMaxSampleWork = int64_t{64} << 20;  // For all samples. Published templates need a few hundredths.
constexpr std::array kUsualRoles = {"system",  "developer",   "user",        "assistant", "tool",  "function",
                                    "ipython", "observation", "environment", "model",     "human", "bot"};
constexpr const char* kSampleTools = R"([{"type": "function", "function": {"name": "f", "description": "d",
    "parameters": {"type": "object", "properties": {"x": {"type": "string", "description": "d"}}, "required": []}}}])";

struct Source {
  fs::path file;
  std::string text;
  std::string tools_variant;  ///< Takes its place when there are tools.
};

/// Several templates are stored as an object, or as a list of names and texts.
std::string named_template(const Json& templates, const char* name) {
  std::string text = string_member(templates, name).value_or("");
  for (const Json& named : templates) {
    if (string_member(named, "name") == name) text = string_member(named, "template").value_or(text);
  }
  return text;
}

std::optional<Source> find_source(const fs::path& folder) {
  if (const fs::path file = folder / kTemplateFile; is_listed(file)) {
    Source source{file, read_model_file(file)};
    if (source.text.find_first_not_of(" \t\r\n") != std::string::npos) return source;
  }
  const Json settings = read_tokenizer_config(folder);
  const Json& templates = optional_member(settings, "chat_template");
  const std::string text = templates.is_string() ? templates.get<std::string>() : named_template(templates, "default");
  if (text.empty()) return std::nullopt;
  return Source{tokenizer_config_file(folder), text, named_template(templates, "tool_use")};
}

jinja::Variables read_special_tokens(const TokenizerSettings& settings,
                                     const std::map<std::string, std::string>& named_tokens) {
  jinja::Variables variables;
  for (const auto& [name, token] : settings.values.items()) {
    const auto text = token_text(token);
    if (text && name.ends_with("_token")) variables.emplace(name, jinja::Value(*text));
  }
  for (const auto& [name, text] : named_tokens) variables[name] = jinja::Value(text);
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

}  // namespace

struct ChatTemplate::Program {
  fs::path file;
  jinja::Variables special_tokens;
  std::string source;
  jinja::Block statements;
  std::optional<jinja::Block> tools_variant;
  std::set<std::string> roles;

  /// A template that fails on a call's arguments as an object may want them as a string, as DeepSeek's does.
  MarkedText render(std::span<const ChatMessage> messages, const ChatOptions& options) const {
    const auto render_with = [&](jinja::Variables variables) {
      variables.insert(special_tokens.begin(), special_tokens.end());
      return jinja::render(tools_variant && !options.tools.empty() ? *tools_variant : statements, std::move(variables));
    };
    jinja::Variables with_objects = chat_variables(messages, options, roles, ArgumentForm::Object);
    try {
      return render_with(std::move(with_objects));
    } catch (const Error&) {
      const auto lacks_calls = [](const ChatMessage& message) { return message.tool_calls.empty(); };
      if (std::ranges::all_of(messages, lacks_calls)) throw;
      const std::exception_ptr first_failure = std::current_exception();
      try {
        return render_with(chat_variables(messages, options, roles, ArgumentForm::String));
      } catch (const Error&) {
        std::rethrow_exception(first_failure);
      }
    }
  }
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
    if (!source->tools_variant.empty()) program.tools_variant = jinja::parse(source->tools_variant);
    program.source = source->text + source->tools_variant;
    program.roles = find_roles(program.source);
  } catch (const Error& error) {
    throw bad_input("Cannot read the chat template in {}: {}.", source->file.string(),
                    excerpt(error.what(), kMaxCauseBytes));
  }
  program_ = std::make_unique<Program>(std::move(program));
}

ChatTemplate::~ChatTemplate() = default;

const std::string& ChatTemplate::source() const { return program_->source; }

MarkedText ChatTemplate::render(std::span<const ChatMessage> messages, const ChatOptions& options) const {
  if (messages.empty()) throw bad_input("A conversation needs at least one message.");
  try {
    return program_->render(messages, options);
  } catch (const jinja::Refusal& refusal) {
    throw bad_input("The model's chat template refuses this conversation: {}", refusal.what());
  } catch (const Error& error) {
    throw bad_input("The chat template in {} fails on this conversation: {}.", program_->file.string(),
                    excerpt(error.what(), kMaxCauseBytes));
  }
}

std::optional<std::string> ChatTemplate::try_render(std::span<const ChatMessage> messages,
                                                    const ChatOptions& options) const {
  try {
    return render(messages, options).bytes();
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool ChatTemplate::shows_tools() const {
  const jinja::WorkLimit limit(kMaxSampleWork);
  const std::vector<ChatMessage> question = {{"user", "a"}};
  return try_render(question, {.tools = kSampleTools}) != try_render(question);
}

bool ChatTemplate::has_reasoning_switch() const {
  const jinja::WorkLimit limit(kMaxSampleWork);
  const std::vector<ChatMessage> question = {{"user", "a"}};
  return try_render(question, {.reasons = true}) != try_render(question, {.reasons = false});
}

std::set<std::string> ChatTemplate::render_samples() const {
  const jinja::WorkLimit limit(kMaxSampleWork);
  const ChatMessage question{"user", "a"};
  const ChatMessage answer{"assistant", "b"};
  const std::string call_id = "123456789";  // Mistral's templates demand nine characters.
  const std::vector<ChatMessage> tool_use = {question,
                                             {.role = "assistant", .tool_calls = {{call_id, "f", R"({"x": "b"})"}}},
                                             {.role = "tool", .content = "c", .tool_call_id = call_id}};
  std::set<std::string> samples;
  if (const auto text = try_render(tool_use, {.tools = kSampleTools})) samples.insert(*text);
  std::vector<std::string> roles(kUsualRoles.begin(), kUsualRoles.end());  // First, while there is work left.
  std::ranges::copy_if(program_->roles, std::back_inserter(roles),
                       [](const std::string& role) { return std::ranges::count(kUsualRoles, role) == 0; });
  for (const std::string& role : roles) {
    const ChatMessage message{role, "c"};
    const std::array<std::vector<ChatMessage>, 3> conversations = {
        {{message, question}, {question, message, question}, {question, answer, message}}};
    // Templates refuse the roles that they do not know, and most orders of those that they do.
    for (const std::vector<ChatMessage>& conversation : conversations) {
      if (const auto text = try_render(conversation)) samples.insert(*text);
    }
  }
  return samples;
}

}  // namespace lockstep
